"""The steps of a cycle that is not finished, for an env that cannot play them again."""

import dataclasses

import numpy as np

from afterwit.core import infos
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Episode, Steps
from afterwit.replay.episodes import steps_from_arrays, steps_to_arrays


@saved_as(arrays="")
@dataclasses.dataclass
class PendingSteps:
    rows: list[Steps] = dataclasses.field(default_factory=list)  # Each is [env, ...].
    episode_starts: list[Array] = dataclasses.field(default_factory=list)
    episodes: list[Episode] = dataclasses.field(default_factory=list)

    @property
    def arrays(self) -> dict[str, Array]:
        """Episodes under way are cut as if by a time limit, since they cannot go on."""
        if not self.rows:
            return {}
        steps = Steps.join(self.rows, np.array)
        steps.truncated[-1] |= ~steps.terminated[-1]
        own = {
            "episode_start": np.array(self.episode_starts),
            "episodes": np.array([(*one[:5], one.assisted) for one in self.episodes], float),
            "last_infos": infos.to_bytes(np.array([one.info for one in self.episodes])),
        }
        return steps_to_arrays(steps) | own

    @arrays.setter
    def arrays(self, arrays: dict[str, Array]) -> None:
        if arrays:
            steps, self.episode_starts = steps_from_arrays(arrays), list(arrays["episode_start"])
            self.rows = [steps.at(row) for row in range(len(steps.reward))]
            rows = arrays["episodes"].tolist()
            last = infos.from_bytes(arrays["last_infos"]) if "last_infos" in arrays else None
            self.episodes = [
                Episode(reward, int(length), success, any(flags[:1]), any(flags[1:2]))._replace(
                    info={} if last is None else last[index], assisted=sum(flags[2:])
                )
                for index, (reward, length, success, *flags) in enumerate(rows)
            ]
