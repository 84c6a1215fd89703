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
            "episodes": np.array([one[:-1] for one in self.episodes], float),
            "last_infos": infos.to_bytes(np.array([one.info for one in self.episodes])),
        }
        return steps_to_arrays(steps) | own

    @arrays.setter
    def arrays(self, arrays: dict[str, Array]) -> None:
        if arrays:
            steps, self.episode_starts = steps_from_arrays(arrays), list(arrays["episode_start"])
            self.rows = [steps.at(row) for row in range(len(steps.reward))]
            self.episodes = [
                Episode(reward, int(length), success, *map(bool, flags))  # type: ignore[arg-type]
                for reward, length, success, *flags in arrays["episodes"].tolist()
            ]
            last_infos = infos.from_bytes(arrays["last_infos"]) if "last_infos" in arrays else ()
            for index, info in enumerate(last_infos):
                self.episodes[index] = self.episodes[index]._replace(info=info)
