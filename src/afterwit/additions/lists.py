"""Which additions a run has, and in what order. With every list empty, it is the plain paper."""

import functools
from typing import Any

from afterwit.additions import (
    approach,
    cameras,
    closeness,
    critics,
    demonstrations,
    goal_choice,
    goal_estimate,
    hidden_goals,
    logged_goals,
    movement,
    objects,
    own_functions,
    prediction,
    progress,
    routes,
    wrist,
)
from afterwit.additions.features import FeatureSettings
from afterwit.additions.sensor_noise import SensorNoise
from afterwit.algorithms.ddpg import DDPG, PlainQ
from afterwit.algorithms.her import Hindsight, HindsightSettings, Strategy
from afterwit.algorithms.learner import Learner
from afterwit.core import code
from afterwit.core.settings import Settings, names
from afterwit.core.spaces import Spaces
from afterwit.goals.outcomes import Outcomes
from afterwit.networks import heads
from afterwit.networks.chunks import USUAL_LENGTH
from afterwit.networks.inputs import Preprocessor
from afterwit.replay import actions
from afterwit.replay.sampler import ReplaySettings, Sampler

# A demonstrated action suits only goals that its episode went on to reach.
_NOT_FOR_DEMOS = (
    *names(goal_choice.GoalMixSettings),
    *("movement_share", "movement_bonus", "novelty_bonus", "approach_bonus", "carry_bonus"),
)


def sampler(
    settings: Settings,
    inputs: Preprocessor,
    outcomes: Outcomes,
    hides_goals: bool = False,
    *,
    for_demos: bool = False,
) -> Sampler:
    """`outcomes` has no goals if nothing is relabelled or shaped."""
    has_an_object = settings.is_on("movement_share")
    if for_demos:
        settings = settings.switched_off(*filter(settings.is_on, _NOT_FOR_DEMOS))
    value, own, task = settings.values().get, settings[HindsightSettings], outcomes.goals
    replay, parts = settings[ReplaySettings], settings[FeatureSettings].objects
    edits = _on(
        (value("prediction_weight"), prediction.with_state_changes),
        (hides_goals, hidden_goals.shown_at_the_start),
        (value("image_shift"), cameras.RandomShifts(value("image_shift", 0), inputs)),
        (value("observation_noise"), SensorNoise(value("observation_noise", 0), inputs.spaces)),
        (value("max_action_change"), actions.with_last_action),
        (
            value("chunk", 1) != 1,
            functools.partial(actions.in_chunks, value("chunk") or USUAL_LENGTH),
        ),
    )
    if task is None:
        return Sampler(replay, outcomes, edits=edits)

    def record(kind: Any) -> Any:
        """The defaults stand in for one that the algorithm does not have, which is never on."""
        return settings.get(kind) or kind()

    mix, near = record(goal_choice.GoalMixSettings), record(closeness.ClosenessSettings)
    tip = approach.Approach(record(approach.ApproachSettings), settings[FeatureSettings])
    moves = movement.Movement(record(movement.MovementSettings), bool(value("carry_bonus")), parts)
    way = routes.Routes if value("plan_routes") else progress.Progress
    ahead = way(value("progress_bonus", 0), is_signed=has_an_object)
    is_own, is_logged = code.is_function(own.hindsight), value("random_goal_share") is not None
    is_discounted = is_logged and own.hindsight == "future"

    goal_choosers = _on(
        (is_own, _calling(own_functions.own_goals, own.hindsight)),
        (is_discounted, functools.partial(logged_goals.discounted_future, replay.gamma or 0)),
        (not (is_own or is_discounted), Strategy(own.hindsight)),
        (
            is_logged and not is_own,
            functools.partial(logged_goals.from_anywhere, value("random_goal_share", 0)),
        ),
        (any(map(value, vars(mix))), mix.choose),
    )
    bonuses = _on(
        (value("movement_bonus"), moves.movement_bonus),
        (value("novelty_bonus"), moves.novelty_bonus),
        (value("closeness_bonus"), near.bonus),
        (value("approach_bonus") and value("approach_from"), tip.approach_bonus),
        (value("carry_bonus") and value("approach_from"), tip.carry_bonus),
        (value("progress_bonus"), ahead),
    )
    trackers: dict[str, Any] = {"progress": ahead} if value("progress_bonus") else {}
    if follows_moves := bonuses or value("movement_share"):
        trackers["movement"] = moves
    hindsight = Hindsight(
        replay,
        outcomes,
        trackers,
        row_choosers=_on((follows_moves, moves.towards_moves)),
        edits=edits,
        ratio=own.hindsight_ratio,
        goal_choosers=[] if own.hindsight == "none" else goal_choosers,
        bonuses=bonuses + _on((value("bonus"), _calling(own_functions.own_bonus, value("bonus")))),
    )
    if parts.count == 1 or is_logged:
        return hindsight
    return objects.OneAtATime(
        **vars(hindsight), objects=parts, settling_steps=moves.own.settling_steps
    )


def for_a_learner(learner: Learner, settings: Settings, spaces: Spaces) -> dict[str, Any]:
    """What `Learner.bind` takes. Those that reach into the critics need a subclass of DDPG."""
    value, has_critics = settings.values().get, isinstance(learner, DDPG)
    own: Any = settings.get
    clones, is_continuous = value("cloning_weight"), learner.head in heads.BOUNDED
    predicts = has_critics and value("prediction_weight") and spaces.state
    extra_losses = _on(
        (value("goal_estimate") and not learner.on_policy, goal_estimate.GoalEstimate()),
        (clones and is_continuous, demonstrations.Cloning()),
        (clones and not is_continuous, demonstrations.MarginCloning()),
        (
            predicts,
            prediction.StatePrediction(own(prediction.PredictionSettings), spaces.state_width),
        ),
        (value("wrist_actions"), wrist.SteadyWrist(value("wrist_actions", ()))),
        (value("critic_l2"), critics.CriticL2(own(critics.CriticSettings))),
    )
    q_forms = _on(
        (value("logistic_critic"), critics.LogisticQ()),
        (value("normalise_returns"), critics.NormalisedQ(value("pop_art", False))),
        (value("atoms"), critics.CategoricalQ(value("atoms", 0))),
        (True, PlainQ()),
    )
    return {"_extra_losses": extra_losses} | ({"q_form": q_forms[0]} if has_critics else {})


def _on(*additions: tuple[Any, Any]) -> list[Any]:
    return [addition for is_on, addition in additions if is_on]


def _calling(adapter: Any, function: Any) -> Any:
    return code.is_function(function) and functools.partial(adapter, code.function(function))
