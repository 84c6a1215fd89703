"""Baselines' HER script: `python -m afterwit.baselines.her.experiment.train`."""

from collections.abc import Sequence

from afterwit.baselines.common.cmd_util import arg_parser
from afterwit.baselines.translation import learning, off_policy, scripts
from afterwit.baselines.translation.model import Model
from afterwit.core.settings import whole_number


def main(args: Sequence[str] | None = None) -> Model:
    parser = arg_parser()
    add = parser.add_argument
    add("--env", "--env_name", default="FetchReach-v1", help="the id of a goal env")
    add("--logdir", help="the folder for logs and policies; by default a temporary one")
    add("--n_epochs", default=50, help="the budget")
    add("--num_cpu", default=1, help="MPI processes, each with two envs")
    add("--seed", default=0, help="decides every random draw")
    add("--policy_save_interval", default=5, help="epochs between kept policies; 0 keeps none")
    add("--replay_strategy", default="future", choices=("future", "none"), help="none is DDPG")
    add("--clip_return", type=int, default=1, choices=(0, 1), help="bound the critic's targets")
    add("--demo_file", help="demonstrations, as .npz")
    add("--unpickle_demos", action="store_true", help="load its pickles, which can run any code")
    old = vars(parser.parse_args(args))
    env, folder = old.pop("env"), old.pop("logdir")
    ranks = whole_number("num_cpu", old.pop("num_cpu"), least=1)
    old["rollout_batch_size"] = 2
    plan = learning.planned(off_policy.HER, env, None, old, ranks if ranks > 1 else None)
    scripts.configure_logger(folder)
    return learning.carry_out(plan)


if __name__ == "__main__":
    scripts.exit_after(main)
