"""The episodes under way, as seeds and actions, from which seeded envs can be restored."""

import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Observation
from afterwit.envs.vectors.vector import Vector

# Steps of one episode. Replaying more would take long, and memory must stay flat.
LONGEST = 100_000


@saved_as(seeds="seeds", actions="actions")
class History:
    def __init__(self, num_envs: int) -> None:
        self.seeds = np.zeros(num_envs, np.int64)
        self._actions: list[list[Array]] = [[] for _ in range(num_envs)]

    def add(self, actions: Array, lengths: Array) -> None:
        """Takes a cycle's actions, as [time, env, ...], and the episodes' lengths after them."""
        for env, length in enumerate(lengths.tolist()):
            if length <= len(actions) or length > LONGEST:
                self._actions[env].clear()
            if length <= LONGEST:
                self._actions[env].append(actions[-length:, env].copy())

    @property
    def actions(self) -> dict[str, Array]:
        return {str(env): np.concatenate(parts) for env, parts in enumerate(self._actions) if parts}

    @actions.setter
    def actions(self, saved: dict[str, Array]) -> None:
        for env, actions in saved.items():
            self._actions[int(env)] = [actions]

    def replay(self, vector: Vector, envs: Array, last: Observation, rewards: Array) -> bool:
        """Plays the episodes of `envs` again, and says whether they end up as they did."""
        if not all(self._actions[env] for env in envs):
            return False
        actions = {env: np.concatenate(self._actions[env]) for env in envs.tolist()}
        totals, running, step = np.zeros(vector.size), envs, 0
        vector.reset(envs.tolist(), self.seeds[envs].tolist())
        while len(running):
            chosen = np.array([actions[env][step] for env in running])
            outcome = vector.step(running.tolist(), vector.spaces.to_env_action(chosen))
            totals[running], step = totals[running] + outcome.reward, step + 1
            is_done = np.array([len(actions[env]) == step for env in running])
            pairs = zip(outcome.observation.at(is_done), last.at(running[is_done]), strict=True)
            has_ended = outcome.terminated | outcome.truncated | outcome.broken
            if (has_ended & ~is_done).any() or not all(np.array_equal(*pair) for pair in pairs):
                return False
            running = running[~is_done]
        return np.array_equal(totals[envs], rewards[envs])
