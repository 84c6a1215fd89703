"""How a run sees its env, from its settings."""

from afterwit.config.run_settings import RunSettings
from afterwit.core.settings import Settings
from afterwit.envs.make import EnvSource
from afterwit.envs.view import View
from afterwit.goals.task import GoalSettings


def applied(source: EnvSource, settings: Settings) -> EnvSource:
    own, goals = settings[RunSettings], settings.get(GoalSettings)
    places = source.places(goals.declared()) if goals else None
    view = View(own.action_repeat, own.success_key, places, bool(goals), own.observation_keys)
    return source.viewed(view)
