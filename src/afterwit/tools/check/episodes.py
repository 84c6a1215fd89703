"""Checks of how an env's episodes start and end, and of its speed."""

import numpy as np

from afterwit.envs import trial
from afterwit.envs.fail_fast import FailFast
from afterwit.envs.make import time_limit
from afterwit.envs.trial import Trial
from afterwit.goals.functions import Rows
from afterwit.goals.task import Goals
from afterwit.tools.check.findings import Said

_SHORT = 20  # Steps of the episode that is played again.


def check_seeding(played: Trial, is_instance: bool) -> Said:
    if is_instance:
        return "skipped", "It would replay actions, which an instance is never made to do."
    first = played.episodes[0].at(slice(_SHORT))
    again = (
        trial.play(played.env, 0, 1, _SHORT, mask=played.spaces.action_mask)
        .episodes[0]
        .at(slice(len(first.reward)))
    )
    pairs = zip(first.next_observation, again.next_observation, strict=True)
    if not all(a.shape == b.shape and np.allclose(a, b) for a, b in pairs):
        return (
            "warning",
            "The same seed and actions gave another episode, so runs cannot be repeated. Call "
            "super().reset(seed=seed), and draw only from self.np_random.",
        )
    starts = {b"".join(p.tobytes() for p in e.observation.at(0)) for e in played.episodes}
    if len(starts) == 1:
        return "warning", "Every seed gives the same start and goal; draw them from self.np_random."
    return "ok", "The same seed and actions give the same episode."


def check_termination(goals: Goals | None, played: Trial) -> Said:
    steps, limit = played.steps, time_limit(played.env)
    ended = int(steps.terminated.sum())
    if goals and not goals.overrides_step:
        _, rows, rewards = zip(*map(goals.score, played.episodes), strict=True)
        asked = Rows.join(*rows)
        met = np.concatenate(rewards) > goals.baseline(asked)
        should_end = goals.terminated(asked) > 0 if goals.terminated else met & goals.ends_at_goal
        if (should_end & ~steps.terminated).any():
            return (
                "warning",
                "compute_terminated() ends steps that step() goes on from; align them.",
            )
    lengths = {len(episode.reward) for episode in played.episodes}
    if ended == len(played.episodes) > 2 and len(lengths) == 1:
        return (
            "warning",
            f"Every episode terminates at step {lengths.pop()}. If that is a time limit, return "
            "truncated instead, or the learner takes it for the end of all reward.",
        )
    if limit is None and not (ended or steps.truncated.any()):
        return (
            "warning",
            f"No episode ended within {max(lengths)} steps, and there is no time limit; "
            "set max_episode_steps or add gymnasium.wrappers.TimeLimit.",
        )
    said = f"The time limit is {limit} steps" if limit else "There is no TimeLimit wrapper"
    said += f"; {ended} of {len(played.episodes)} random episodes terminated."
    return "ok", said + (" A met goal ends an episode." if goals and goals.ends_at_goal else "")


def fail_fast_warning(played: Trial, *, has_goals: bool) -> str | None:
    watcher = FailFast(has_goals, time_limit(played.env))
    for episode in played.episodes:
        for row in range(len(episode.reward)):
            watcher.add(episode.at(slice(row, row + 1)), np.array([row + 1]))
    return watcher.warning(least_failures=1)  # An instance plays only two episodes.


def check_success(played: Trial) -> Said:
    if np.isnan(played.steps.success).all():
        # With neither goals nor this flag, a failure at a flat cost looks like a success.
        is_unclear = played.spaces.goal_shape is None and not fail_fast_warning(
            played, has_goals=False
        )
        doubt = is_unclear and fail_fast_warning(played, has_goals=True)
        return (
            "warning",
            "No info had is_success or success, so there is no success rate and no until_success, "
            "and under a dense reward an ending at the goal passes for a failure; add one to "
            "step()'s info." + (f" If the terminations are failures: {doubt}" if doubt else ""),
        )
    ended = [e.success[-1] for e in played.episodes if e.terminated[-1] or e.truncated[-1]]
    if np.isnan(ended).any():
        return "warning", "Some last steps report no success, and count as failures."
    return "ok", f"It is reported; {int(sum(ended))} of {len(ended)} random episodes succeeded."


def check_speed(played: Trial) -> Said:
    rate = len(played.steps.reward) / played.seconds
    said = f"{rate:,.0f} steps a second, so 100,000 steps take {100_000 / rate / 60:,.1f} minutes."
    return ("ok", said) if rate > 100 else ("warning", f"{said} Turn any rendering off.")
