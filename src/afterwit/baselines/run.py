"""Baselines' command: `python -m afterwit.baselines.run --alg=ppo2 --env=CartPole-v1`."""

import argparse
from collections.abc import Sequence
from typing import Any

from afterwit.baselines.common import cmd_util
from afterwit.baselines.common.misc_util import mpi_rank
from afterwit.baselines.translation import learning, off_policy, on_policy, scripts
from afterwit.baselines.translation.env_ids import current_id
from afterwit.baselines.translation.model import Model, writable
from afterwit.baselines.translation.plan import Plan
from afterwit.core import cores
from afterwit.core.errors import InputError, unknown
from afterwit.envs import games

_DIALECTS = {
    "a2c": on_policy.A2C,
    "acer": on_policy.ACER,
    "acktr": on_policy.ACKTR,
    "ddpg": off_policy.DDPG,
    "deepq": off_policy.DEEPQ,
    "her": off_policy.HER,
    "ppo2": on_policy.PPO2,
    "trpo_mpi": on_policy.TRPO,
}
_A_MUJOCO_ID = "Hopper-v5"


def main(args: Sequence[str] | None = None) -> Model:
    flags, plan = parse(args)
    if flags.save_path:
        writable(flags.save_path)
    scripts.configure_logger(flags.log_path)
    model = learning.carry_out(plan)
    if flags.save_path and not mpi_rank():
        model.save(flags.save_path)
    if flags.play and not mpi_rank():
        scripts.play_until_closed(model.policy, flags.env)
    return model


def parse(args: Sequence[str] | None) -> tuple[argparse.Namespace, Plan]:
    parser = cmd_util.common_arg_parser()
    parser.epilog = "Any other --name=value is a setting of the algorithm, such as --load_path."
    flags, rest = parser.parse_known_args(args)
    if flags.alg not in _DIALECTS:
        raise unknown("algorithm", flags.alg, _DIALECTS)
    flags.env = current_id(flags.env)
    kind, dialect = games.kind_of(flags.env), _DIALECTS[flags.alg]
    old = {n: scripts.parsed(n, text) for n, text in cmd_util.parse_unknown_args(rest).items()}
    for name in old.keys() & {"callback", "init_fn", "update_fn"}:
        raise InputError(f"{name} is a function, so it can only be given in Python.")
    old |= {"seed": flags.seed, "network": flags.network, "num_env": flags.num_env}
    if kind != "none" and flags.num_env is None and flags.alg not in ("deepq", "trpo_mpi"):
        old["num_env"] = cores.available()
    if flags.reward_scale != 1:
        old["reward_scale"] = flags.reward_scale
    has_own_budget = old.keys() & {"nb_epochs", "max_iters", "max_episodes", "max_seconds"}
    steps: Any = flags.num_timesteps
    if has_own_budget and steps == parser.get_default("num_timesteps"):
        steps = None
    plan = learning.planned(dialect, flags.env, steps, old, like=_like(flags, kind))

    if kind == "retro":
        plan.new["max_game_steps"] = cmd_util.RETRO_TIME_LIMIT
    if flags.gamestate is not None:
        plan.new["start_states"], plan.origins["start_states"] = [flags.gamestate], "gamestate"
    plan.new["video_interval"] = flags.save_video_interval * plan.size("num_envs")
    if flags.save_video_length != parser.get_default("save_video_length"):
        plan.new["video_length"] = flags.save_video_length
    plan.origins |= {name: f"save_{name}" for name in ("video_interval", "video_length")}
    return flags, plan


def _like(flags: argparse.Namespace, kind: str) -> str | None:
    """An id with the defaults that --env_type asks for. Only games and mujoco have their own."""
    if flags.env_type in (None, kind):
        return None
    if kind != "none" or flags.env_type in ("atari", "retro"):
        raise InputError(f"env_type cannot be {flags.env_type} for {flags.env}; ids decide games.")
    return _A_MUJOCO_ID if flags.env_type == "mujoco" else ""


if __name__ == "__main__":
    scripts.exit_after(main)
