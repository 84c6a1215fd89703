"""`--help` shows an algorithm's dozen main settings on one screen, and `--help-all` the rest."""

import argparse
import re
from collections.abc import Iterable
from typing import Any

from afterwit.cli.parser import Parser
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


def show(parser: Parser, called: str, own_records: Iterable[type]) -> None:
    """An algorithm that has no list of main settings shows its own first, then its family's."""
    own = [name for record in own_records for name in settings.names(record)][: _DOZEN // 2]
    wanted = _MAIN.get(called, f"steps seed {' '.join(own)} {_ACTOR_CRITIC} {_ON_POLICY} {_OTHER}")
    shown = {a.dest: a for a in parser.actions.values() if a.help != argparse.SUPPRESS}
    main = [name for name in dict.fromkeys(wanted.split()) if name in shown][:_DOZEN]
    short = Parser(usage=parser.usage, formatter_class=parser.formatter_class, add_help=False)
    title = f"The main settings of {called}; some [defaults] adapt to the env"
    group = short.add_argument_group(title)
    for action in (shown[name] for name in (*_ALWAYS, *main, "help_all")):
        text = re.sub(r"\. .*(?= \[)", ".", action.help or "")  # Its first sentence.
        form: Any = (
            {"metavar": action.metavar, "nargs": action.nargs}
            if action.metavar
            else {"action": "help"}
        )
        group.add_argument(*action.option_strings or [action.dest], help=text, **form)
    short.print_help()
    short.exit()
