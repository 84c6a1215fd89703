"""Checks of how an env's episodes start and end, and of its speed."""

import dataclasses

import numpy as np

from afterwit.core.steps import Steps
from afterwit.envs import trial
from afterwit.envs.fail_fast import FailFast
from afterwit.envs.make import time_limit
from afterwit.envs.trial import Trial
from afterwit.goals.functions import Rows
from afterwit.goals.task import Goals
from afterwit.tools.check.findings import Said

_SHORT = 20  # Steps of the episode that is played again.
# For each of two long episodes: the most steps and bytes of observations. Then seconds for both.
_LONGEST, _MOST_BYTES, _PATIENCE = 5000, 10**8, 60.0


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
    whole = [one for one in played.episodes if _has_ended(one)]
    longest = max(len(episode.reward) for episode in played.episodes)
    if _terminates_on_time(whole, longest):
        return (
            "warning",
            f"Episodes terminate at step {longest}, and none goes further. If that is a time "
            "limit, return truncated instead, or the learner takes it for the end of all reward.",
        )
    if not whole and limit is None:
        return (
            "warning",
            f"No episode ended within {longest} steps, and there is no time limit; "
            "set max_episode_steps or add gymnasium.wrappers.TimeLimit.",
        )
    said = f"The time limit is {limit} steps" if limit else "There is no TimeLimit wrapper"
    if not whole:
        return "skipped", f"{said}, and no episode ended within the {longest} that were played."
    said += (
        f"; {sum(one.terminated[-1] for one in whole)} of {len(whole)} random episodes terminated."
    )
    return "ok", said + (" A met goal ends an episode." if goals and goals.ends_at_goal else "")


def with_whole_episodes(played: Trial) -> Trial:
    """Plays two longer ones if the env is so slow that none has ended. Never with a robot."""
    if any(map(_has_ended, played.episodes)):
        return played
    length = min(_LONGEST, _MOST_BYTES // sum(part.nbytes for part in played.spaces.zeros()))
    more = trial.play(played.env, 1, 2, length, seconds=_PATIENCE, mask=played.spaces.action_mask)
    summed = ("episodes", "seeds", "blow_ups", "seconds", "reset_seconds")
    return dataclasses.replace(played, **{n: getattr(played, n) + getattr(more, n) for n in summed})


def _has_ended(episode: Steps) -> bool:
    return bool(episode.terminated[-1] or episode.truncated[-1])


def _terminates_on_time(whole: list[Steps], longest: int) -> bool:
    """Other episodes may fail sooner, but failures do not pile up at the greatest length."""
    last = [one.terminated[-1] for one in whole if len(one.reward) == longest]
    just_before = sum(0.75 * longest <= len(one.reward) < longest for one in whole)
    return all(last) and len(last) > max(1, just_before, len(whole) / 8)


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
            "step()'s info, or name the env's own with --success-key."
            + (f" If the terminations are failures: {doubt}" if doubt else ""),
        )
    ended = [e.success[-1] for e in played.episodes if _has_ended(e)]
    if np.isnan(ended).any():
        return "warning", "Some last steps report no success, and count as failures."
    return "ok", f"It is reported; {int(sum(ended))} of {len(ended)} random episodes succeeded."


def check_speed(played: Trial) -> Said:
    rate = len(played.steps.reward) / (played.seconds - played.reset_seconds)
    reset = played.reset_seconds / (len(played.episodes) + played.blow_ups)
    whole = [len(one.reward) for one in played.episodes if _has_ended(one)]
    length = float(np.mean(whole)) if whole else time_limit(played.env) or np.inf
    said = f"{rate:,.0f} steps a second" + f" and {reset:.2g} seconds a reset" * (reset >= 0.01)
    said += f", so 100,000 steps take {100_000 * (1 / rate + reset / length) / 60:,.1f} minutes."
    return ("ok", said) if rate > 100 else ("warning", f"{said} Turn any rendering off.")
