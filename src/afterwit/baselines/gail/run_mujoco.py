"""Baselines' GAIL script: `python -m afterwit.baselines.gail.run_mujoco`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from afterwit.baselines.common.misc_util import mpi_rank
from afterwit.baselines.gail import experiment
from afterwit.baselines.translation import learning, on_policy, scripts
from afterwit.baselines.translation.env_ids import current_id
from afterwit.baselines.translation.model import Model, read
from afterwit.core.errors import InputError


def argsparser() -> argparse.ArgumentParser:
    parser = experiment.shared_flags()
    add = parser.add_argument
    add("--task", default="train", choices=("train", "evaluate"), help="evaluate plays 10 episodes")
    add("--load_model_path", help="the model to evaluate, or to start from")
    add("--algo", default="trpo", choices=("trpo", "ppo"), help="what improves the policy")
    add("--g_step", default=3, help="updates of the policy in an iteration")
    add("--d_step", default=1, help="updates of the discriminator in an iteration")
    add("--adversary_hidden_size", default=100, help="units in each of its two layers")
    add("--max_kl", help="the divergence that a step of TRPO aims at: 0.01")
    add("--policy_entcoeff", default=0, help="weight of the policy's entropy")
    add("--adversary_entcoeff", default=1e-3, help="weight of the discriminator's entropy")
    add("--save_per_iter", default=100, help="iterations between saves of the model")
    add("--num_timesteps", default=5_000_000, help="the budget, for each MPI rank")
    experiment.add_switch(parser, "pretrained", "clone the demonstrations first")
    return parser


def main(args: Sequence[str] | None = None) -> Model:
    old = vars(argsparser().parse_args(args))
    env_id, start = current_id(old.pop("env_id")), old.pop("load_model_path")
    stochastic, saves = old.pop("stochastic_policy"), old.pop("save_sample")
    if old.pop("task") == "evaluate":
        if start is None:
            raise InputError("To evaluate, give load_model_path.")
        policy, sample = read(start), Path(start).with_suffix(".npz") if saves else None
        experiment.test(policy, env_id, old["seed"], stochastic, sample)
        return Model(policy)
    if stochastic or saves:
        raise InputError("stochastic_policy and save_sample have an effect only in task evaluate.")
    folder, steps = old.pop("log_dir"), old.pop("num_timesteps")
    path = experiment.model_file(f"{old['algo']}_gail", env_id, old)
    plan = learning.planned(
        on_policy.GAIL, env_id, steps, old | {"checkpoint": path, "load_path": start}
    )
    scripts.configure_logger(folder)
    model = learning.carry_out(plan)
    if not mpi_rank():
        model.save(path)
        print(f"Model: {path}")
    return model


if __name__ == "__main__":
    scripts.exit_after(main)
