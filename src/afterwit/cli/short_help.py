"""`--help` shows an algorithm's dozen main settings on one screen, and `--help-all` the rest."""

import argparse
import copy
import functools
import re
from collections.abc import Iterable
from typing import Any

from afterwit.core import settings

_DOZEN = 12
_ALWAYS = ("algorithm", "env", "out", "preset")
_ACTOR_CRITIC = "steps seed until_success hindsight num_envs updates_per_step learning_rate gamma"
_ON_POLICY = "steps seed network num_envs rollout_steps learning_rate gamma entropy_weight"
_OTHER = "hidden layers workers eval_interval"
_MAIN = {
    "her": f"{_ACTOR_CRITIC} hindsight_ratio action_noise hidden demos",
    "ddpg": f"{_ACTOR_CRITIC} batch_size action_noise hidden target_rate",
    "td3": f"{_ACTOR_CRITIC} action_noise hidden target_noise actor_interval",
    "sac": f"{_ACTOR_CRITIC} batch_size hidden temperature target_entropy",
    "tqc": f"{_ACTOR_CRITIC} hidden critics quantiles dropped_quantiles",
    "dqn": f"{_ACTOR_CRITIC} n_step target_interval exploration_share prioritised_replay",
    **dict.fromkeys(
        ["ppo", "ppo1", "ppo2"], f"{_ON_POLICY} epochs minibatches clip_range gae_lambda"
    ),
    "a2c": f"{_ON_POLICY} hidden gae_lambda value_weight workers",
    "trpo": f"{_ON_POLICY} max_kl damping cg_iterations gae_lambda",
    "acktr": f"{_ON_POLICY} max_kl damping momentum gae_lambda",
    "acer": f"{_ON_POLICY} replay_ratio buffer_size truncation trust_bound",
    "bc": "demos data demo_episodes steps seed network hidden frame_stack learning_rate "
    "batch_size validation_share patience",
    "iql": "data updates steps seed until_success tolerance gamma n_step hidden expectile "
    "advantage_weight q_weight",
    "gail": "demos demo_episodes steps seed optimiser pretrain_steps rollout_steps gamma "
    "entropy_weight discriminator_rate discriminator_updates gradient_penalty",
}
_FORMATTER = functools.partial(argparse.HelpFormatter, max_help_position=29)


def add(parser: argparse.ArgumentParser, called: str, own_records: Iterable[type]) -> None:
    """An algorithm that has no list of main settings shows its own first, then its family's."""
    own = [name for record in own_records for name in settings.names(record)][: _DOZEN // 2]
    wanted = _MAIN.get(called, f"steps seed {' '.join(own)} {_ACTOR_CRITIC} {_ON_POLICY} {_OTHER}")

    class ShortHelp(argparse.Action):
        def __call__(self, *_: Any, **__: Any) -> None:
            print(_short(parser, called, wanted.split()), end="")
            parser.exit()

    full = parser._option_string_actions["--help"]
    short = ShortHelp(full.option_strings, argparse.SUPPRESS, 0, help="show the main settings")
    parser._option_string_actions |= dict.fromkeys(full.option_strings, short)
    full.help = short.help
    parser.add_argument("--help-all", action="help", help="show every flag and setting, by topic")
    parser.formatter_class = _FORMATTER


def _short(parser: argparse.ArgumentParser, called: str, wanted: list[str]) -> str:
    shown = {a.dest: a for a in parser._actions if a.help != argparse.SUPPRESS}
    main = [name for name in dict.fromkeys(wanted) if name in shown][:_DOZEN]
    formatter = _FORMATTER(parser.prog)
    formatter.add_usage(parser.usage, [], [])
    formatter.start_section(f"The main settings of {called}; some [defaults] adapt to the env")
    for name in (*(name for name in _ALWAYS if name in shown), *main):
        action = copy.copy(shown[name])
        action.help = re.sub(r"\. .*(?= \[)", ".", action.help or "")  # Its first sentence.
        formatter.add_argument(action)
    formatter.add_argument(parser._option_string_actions["--help-all"])
    formatter.end_section()
    return formatter.format_help()
