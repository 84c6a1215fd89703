"""Baselines' cloning script: `python -m afterwit.baselines.gail.behavior_clone`."""

from collections.abc import Sequence

from afterwit.baselines.gail import experiment
from afterwit.baselines.translation import learning, on_policy, scripts
from afterwit.baselines.translation.env_ids import current_id
from afterwit.baselines.translation.model import Model


def main(args: Sequence[str] | None = None) -> Model:
    old = vars(experiment.shared_flags().parse_args(args))
    env_id, folder = current_id(old.pop("env_id")), old.pop("log_dir")
    stochastic, saves = old.pop("stochastic_policy"), old.pop("save_sample")
    path = experiment.model_file("BC", env_id, old)
    plan = learning.planned(on_policy.CLONING, env_id, None, old)
    scripts.configure_logger(folder)
    model = learning.carry_out(plan)
    model.save(path)
    print(f"Model: {path}")
    sample = path.with_suffix(".npz") if saves else None
    experiment.test(model.policy, env_id, old["seed"], stochastic, sample)
    return model


if __name__ == "__main__":
    scripts.exit_after(main)
