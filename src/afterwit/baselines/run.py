"""Baselines' command: `python -m afterwit.baselines.run --alg=ppo2 --env=CartPole-v1`."""

import argparse
import importlib
import importlib.util
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from afterwit.baselines import logger
from afterwit.baselines.common import cmd_util
from afterwit.baselines.common.misc_util import mpi_rank
from afterwit.baselines.common.models import Description
from afterwit.baselines.common.vec_env import VecFrameStack, VecNormalize, VecVideoRecorder
from afterwit.baselines.translation import learning, off_policy, on_policy, scripts
from afterwit.baselines.translation.env_ids import current_id
from afterwit.baselines.translation.model import Model, writable
from afterwit.baselines.translation.plan import Plan
from afterwit.core import code, cores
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
_GAMES = ("atari", "retro")
_ONE_GAME = ("deepq", "trpo_mpi")  # These play one copy of a game, and the others several.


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
    old = parse_cmdline_kwargs(rest)
    for name in old.keys() & {"callback", "init_fn", "update_fn"}:
        raise InputError(f"{name} is a function, so it can only be given in Python.")
    old |= {"seed": flags.seed, "network": flags.network, "num_env": flags.num_env}
    if kind != "none" and flags.num_env is None and flags.alg not in _ONE_GAME:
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
    if kind != "none" or flags.env_type in _GAMES:
        raise InputError(f"env_type cannot be {flags.env_type} for {flags.env}; ids decide games.")
    return _A_MUJOCO_ID if flags.env_type == "mujoco" else ""


def parse_cmdline_kwargs(args: list[str]) -> dict[str, Any]:
    return {n: scripts.parsed(n, text) for n, text in cmd_util.parse_unknown_args(args).items()}


# What follows is for programs that put a run together themselves. `main` gives the core an id.
configure_logger = scripts.configure_logger


def get_alg_module(alg: str, submodule: str | None = None) -> ModuleType:
    if alg not in (known := [*_DIALECTS, *(["gail", "ppo1"] if submodule else [])]):
        raise unknown("algorithm", alg, known)
    return importlib.import_module(f"afterwit.baselines.{alg}.{submodule or alg}")


def get_learn_function(alg: str) -> Callable[..., Model]:
    learn: Callable[..., Model] = get_alg_module(alg).learn
    return learn


def get_learn_function_defaults(alg: str, env_type: str) -> dict[str, Any]:
    name = f"{get_alg_module(alg).__package__}.defaults"
    if env_type not in (*_GAMES, "mujoco") or not importlib.util.find_spec(name):
        return {}
    return getattr(importlib.import_module(name), env_type, dict)()


def get_default_network(env_type: str) -> str:
    return "cnn" if env_type in _GAMES else "mlp"


def get_env_type(args: argparse.Namespace | str) -> tuple[str, str]:
    """A type such as atari, mujoco, robotics or classic_control, and today's id."""
    env_id = current_id(args if isinstance(args, str) else args.env)
    if (kind := getattr(args, "env_type", None) or games.kind_of(env_id)) != "none":
        return kind, env_id
    module, _, name = env_id.rpartition(":")
    if module:
        code.import_module(module)
    if name not in gym.registry:
        raise unknown("env", name, gym.registry)
    entry = gym.registry[name].entry_point
    home = entry.partition(":")[0] if isinstance(entry, str) else entry.__module__
    family = re.match(r"gymnasium(?:\.envs\.|_)(\w+)", home)
    return family[1] if family else home.rpartition(".")[2], env_id


def build_env(args: argparse.Namespace) -> Any:
    """The env that `common_arg_parser`'s flags describe, in Baselines' wrappers."""
    env_type, env_id = get_env_type(args)
    options = {"reward_scale": args.reward_scale, "gamestate": args.gamestate}
    if getattr(args, "save_video_interval", 0):
        options["env_kwargs"] = {"render_mode": "rgb_array"}
    if env_type not in _GAMES:
        options["flatten_dict_observations"] = args.alg != "her"
        env = cmd_util.make_vec_env(env_id, env_type, args.num_env or 1, args.seed, **options)
        return VecNormalize(env) if env_type == "mujoco" else env
    if args.alg not in _ONE_GAME:
        count = args.num_env or cores.available()
        return VecFrameStack(
            cmd_util.make_vec_env(env_id, env_type, count, args.seed, **options), 4
        )
    if (args.num_env or 1) > 1:
        raise InputError(f"num_env must be 1, because build_env gives {args.alg} a single game.")
    options["wrapper_kwargs"] = {"frame_stack": 4} if args.alg == "deepq" else None
    return cmd_util.make_env(
        env_id, env_type, seed=args.seed, logger_dir=logger.get_dir(), **options
    )


def train(args: argparse.Namespace, extra_args: Mapping[str, Any]) -> tuple[Model, Any]:
    """Trains on `build_env(args)`. Returns the model, and that env, which is still open."""
    env_type, _ = get_env_type(args)
    settings = get_learn_function_defaults(args.alg, env_type)
    network = args.network or settings.get("network") or get_default_network(env_type)
    if isinstance(network, Description):  # So that `extra_args` may change its arguments.
        network, arguments = network
        settings |= arguments
    settings |= {"network": network, "seed": args.seed, **extra_args}
    env = build_env(args)
    if interval := args.save_video_interval:
        folder = Path(logger.get_dir(), "videos")
        env = VecVideoRecorder(env, folder, lambda t: t % interval == 0, args.save_video_length)
    learn = get_learn_function(args.alg)
    return learn(env=env, total_timesteps=args.num_timesteps, **settings), env


if __name__ == "__main__":
    scripts.exit_after(main)
