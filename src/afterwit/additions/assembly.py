"""Putting the additions that a run's settings ask for around the plain algorithm."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from afterwit.additions import (
    actors,
    cameras,
    critics,
    demonstrations,
    goal_choice,
    goal_estimate,
    hidden_goals,
    movement,
    objects,
    prediction,
    progress,
)
from afterwit.algorithms.ddpg import DDPG
from afterwit.algorithms.dqn import DQN
from afterwit.algorithms.her import HindsightBuffer
from afterwit.algorithms.learner import Learner
from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, names
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Steps
from afterwit.goals.outcomes import Outcomes
from afterwit.goals.task import Goals
from afterwit.networks.inputs import Preprocessor
from afterwit.replay.buffer import ReplayBuffer
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.priorities import Prioritised

T = TypeVar("T")
GOAL_MIX = names(goal_choice.GoalMixSettings)
_MOVEMENT = ("movement_share", "movement_bonus", "novelty_bonus", "approach_bonus")


def with_additions(learner: Learner, settings: Settings, spaces: Spaces) -> Learner:
    """For the learners that afterwit ships. A user's own is left as it is."""
    value = settings.values().get
    if not type(learner).__module__.startswith("afterwit."):
        return learner
    clones = value("demos") and value("cloning_weight")
    if isinstance(learner, DQN):
        return composed(DQN, {demonstrations.MarginCloning: clones})()
    if not isinstance(learner, DDPG):
        return learner
    opens_layers = value("critic_l2") or (value("normalise_returns") and value("pop_art"))
    if opens_layers and code.is_function(value("network")):
        raise InputError("critic_l2 and pop_art must see the layers, so not in your own network.")
    additions = {
        actors.AveragedActor: value("test_network") == "averaged",
        actors.SmallerActorBatch: value("actor_share") != 1,
        demonstrations.Cloning: clones,
        goal_estimate.GoalEstimate: value("goal_estimate"),
        prediction.StatePrediction: value("prediction_weight") and spaces.state,
        critics.CriticL2: value("critic_l2"),
        critics.LogisticCritic: value("logistic_critic"),
        critics.NormalisedReturns: value("normalise_returns"),
    }
    return composed(type(learner), additions)()


def replay_buffer(
    settings: Settings,
    preprocessor: Preprocessor,
    goals: Goals | None,
    demos: list[Steps] | None = None,
    hides_goals: bool = False,
) -> ReplayBuffer:
    """`goals` is None if nothing is relabelled or shaped. `demos` are episodes, as stored."""
    value, spaces = settings.values().get, preprocessor.spaces
    arguments: dict[str, Any] = {"goals": goals} if goals else {"outcomes": Outcomes(None)}
    arguments |= {"settings": settings, "like": preprocessor.compress(spaces.zeros())}
    arguments |= {"action_width": spaces.action_width, "frames": preprocessor.frames}
    if demos:
        arguments["demos"] = _buffer_of(demos, settings, preprocessor, goals, hides_goals)
    if value("image_shift"):
        arguments["preprocessor"] = preprocessor
    is_sparse = goals and goals.tolerance is not None
    additions = {
        demonstrations.WithDemonstrations: demos,
        cameras.RandomShifts: value("image_shift"),
        hidden_goals.HiddenGoals: hides_goals and preprocessor.frames > 1,
        cameras.GoalImages: goals and value("goal_images"),
        objects.OneAtATime: is_sparse and value("goal_objects") != 1,
        prediction.WithStateChanges: value("prediction_weight"),
        progress.Routes: is_sparse and value("progress_bonus") and value("plan_routes"),
        progress.Progress: is_sparse and value("progress_bonus"),
        movement.Approach: is_sparse and value("approach_bonus") and value("approach_from"),
        movement.Movement: is_sparse and any(map(value, (*_MOVEMENT, "closeness_bonus"))),
        goal_choice.GoalMix: goals and any(map(value, GOAL_MIX)),
        goal_choice.UsersGoals: code.is_function(value("hindsight")),
        Prioritised: value("prioritised_replay"),
    }
    return composed(HindsightBuffer if goals else ReplayBuffer, additions)(**arguments)


def _buffer_of(
    episodes: list[Steps],
    settings: Settings,
    preprocessor: Preprocessor,
    goals: Goals | None,
    hides_goals: bool,
) -> ReplayBuffer:
    steps = sum(len(episode.reward) for episode in episodes)
    pieces = sum(1 + int(e.terminated.sum()) for e in episodes) + 2 * steps // LONGEST_PIECE
    # A demonstrated action suits only goals that its episode went on to reach.
    changes = {name: 0 for name in (*GOAL_MIX, *_MOVEMENT) if name in settings.values()}
    rows = steps + pieces * preprocessor.frames
    changes["buffer_size"] = rows * (3 if preprocessor.settings.goal_images else 1) + LONGEST_PIECE
    buffer = replay_buffer(
        settings.replace(**changes, prioritised_replay=False),
        preprocessor,
        goals,
        None,
        hides_goals,
    )
    for episode in episodes:
        buffer.add(episode.at((slice(None), np.newaxis)))
    return buffer


def composed(plain: type[T], additions: dict[Any, Any]) -> Callable[..., T]:
    """A subclass of `plain` and of the additions that are on, the first of them outermost."""
    chosen = [addition for addition, is_on in additions.items() if is_on]
    return type(plain.__name__, (*chosen, plain), {}) if chosen else plain
