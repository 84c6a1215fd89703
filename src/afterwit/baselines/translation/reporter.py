"""The callback that turns the core's reports into Baselines' logs, files and hooks."""

import collections
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from afterwit.baselines.logger import Logger
from afterwit.baselines.translation.envs import Episodes, adapt
from afterwit.baselines.translation.model import Model
from afterwit.baselines.translation.plan import Plan
from afterwit.core.files import append, group
from afterwit.formats import folder
from afterwit.formats.policy import Policy
from afterwit.networks.heads import BOUNDED
from afterwit.run.report import Report
from afterwit.run.scoring import noting_values

_TEST_EPISODES = 10


class Reporter:
    def __init__(self, plan: Plan, log: Logger) -> None:
        self._plan, self._own, self._log = plan, plan.own, log
        self.best: Policy | None = None  # deepq returns this.
        self._best_score = -math.inf
        self._counted: Episodes = []  # By the core.
        self._test_returns = collections.deque[float](maxlen=plan.dialect.window)
        self._bytes_read: dict[Path, int] = {}
        self._steps = self._rows = self._tests = 0
        self._episodes_seen = self._episodes_logged = 0

    def __call__(self, report: Report) -> bool:
        own, model = self._own, Model(report.policy, self._plan.env.normaliser)
        self._read_monitor(report.dir)
        self._pass_on_notices(report.dir)
        if not (params := self._log.dir / folder.PARAMS).exists():
            shutil.copyfile(report.dir / folder.PARAMS, params)
        if (episodes := self._plan.env.monitored) is None:
            episodes = self._counted
        returns = [episode["r"] for episode in episodes] if own.get("callback") else []
        update = math.ceil(report.steps / own.get("update", 1))

        def passed(interval: float | None) -> bool:
            return bool(interval and report.steps // interval > self._steps // interval)

        if own.get("update_fn"):
            own["update_fn"](update)
        stops = len(episodes) >= (own.get("max_episodes") or math.inf)
        stops |= report.row["total/seconds"] >= (own.get("max_seconds") or math.inf)
        if own.get("callback"):
            names = {"t": report.steps, "timesteps_so_far": report.steps, "iters_so_far": update}
            # Callbacks skip the last return, which in Baselines is that of the episode under way.
            state = {"episode_rewards": [*returns, 0.0], "episodes_so_far": len(episodes)}
            stops |= bool(own["callback"]({**names, **state, "pi": model, "act": model}, {}))

        is_last = stops or report.steps >= self._plan.new["steps"]
        if "log_episodes" in own:
            every = own["log_episodes"]
            is_due = every and (is_last or len(episodes) // every > self._episodes_seen // every)
        else:
            is_due = is_last or passed(own.get("log_steps", 1))
        if is_due:
            facts = self._facts(report, episodes) | {"updates": update}
            keys = self._plan.dialect.keys
            self._log.name2val |= {old: facts[new] for old, new in keys.items() if new in facts}
            self._log.dumpkvs()
            if "policy_epochs" in own:
                self._keep_policies(model, facts)
        if "save" in own and passed(own["save"][0]):
            name = own["save"][1]
            model.save(name if isinstance(name, Path) else self._log.dir / name.format(update))
        if passed(own.get("best_steps")) and len(episodes) > (window := self._plan.dialect.window):
            self._keep_if_best(model, float(np.mean([one["r"] for one in episodes[-window:]])))
        self._steps, self._episodes_seen = report.steps, len(episodes)
        return stops

    def _unread(self, path: Path) -> str:
        with path.open("rb") as file:
            file.seek(self._bytes_read.get(path, 0))
            text, self._bytes_read[path] = file.read().decode(), file.tell()
        return text

    def _pass_on_notices(self, run: Path) -> None:
        """A quiet run only writes them down, between its own tables."""
        for line in self._unread(run / "log.txt").splitlines():
            if not line.startswith(("|", "-")):
                self._log.log(line)

    def _read_monitor(self, run: Path) -> None:
        """Copies the new rows to the logger's folder, unless the env keeps its own there."""
        is_first, text = not self._steps, self._unread(run / folder.MONITOR)
        rows = (line.split(",") for line in text.splitlines()[2 * is_first :])
        self._counted += [{"r": float(row[0]), "l": int(row[1])} for row in rows]
        if self._plan.env.monitored is None:
            if is_first:
                self._copy = self._log.dir / "0.0.monitor.csv"
                if self._copy.exists():
                    self._copy = self._log.dir / f"0.{run.name.replace('-', '_')}.monitor.csv"
            append(self._copy, text)

    def _facts(self, report: Report, episodes: Episodes) -> dict[str, float]:
        """The core's row, and what else the old keys are made from."""
        facts, info, self._rows = dict(report.row), report.policy.info, self._rows + 1
        new, self._episodes_logged = episodes[self._episodes_logged :], len(episodes)
        facts |= {"rows": self._rows, "episodes": len(episodes), "new_episodes": len(new)}
        facts["fps"] = round(report.steps / max(facts["total/seconds"], 1e-3))
        facts["serial_steps"] = report.steps // info.get("num_envs", 1)
        for prefix, some in {"": episodes[-self._plan.dialect.window :], "new_": new}.items():
            returns, lengths = ([one[key] for one in some] or [math.nan] for key in "rl")
            facts[f"{prefix}return"] = float(np.mean(returns))
            facts[f"{prefix}return_std"] = float(np.std(returns))
            facts[f"{prefix}length"] = float(np.mean(lengths))
        if "train/entropy" in facts:
            bonus = info["entropy_weight"] * facts["train/entropy"]
            facts |= {"entropy_bonus": bonus, "entropy_penalty": -bonus}
            facts["whole_value_loss"] = 2 * facts["train/value_loss"]
            if "train/surrogate" in facts:
                facts["bare_surrogate"] = facts["train/surrogate"] - bonus
            if "train/truncated_loss" in facts:
                loss = facts["train/truncated_loss"] + facts["train/correction_loss"]
                facts["whole_policy_loss"] = loss
                facts["whole_loss"] = (
                    loss + info["value_weight"] * facts["train/value_loss"] - bonus
                )
        if "train/exploring_action_mean" in facts:
            mean, square = (facts[f"train/exploring_action_{name}"] for name in ("mean", "square"))
            facts["action_std"] = math.sqrt(max(square - mean**2, 0))
        facts |= _normalisers(report.policy)
        if "train/learned_reward" in facts:
            facts["learned_return"] = facts["train/learned_reward"] * facts["length"]
        if "train/epsilon" in facts:
            facts["exploring"] = int(100 * facts["train/epsilon"])
        return facts if self._own.get("eval_env") is None else facts | self._test(report.policy)

    def _test(self, policy: Policy) -> dict[str, Any]:
        env = adapt(self._own["eval_env"], takes_vectors=True)
        count = self._own.get("eval_episodes", _TEST_EPISODES)
        policy, values = noting_values(policy)
        score = afterwit.evaluate(policy, env.env, episodes=count, seed=self._rows)
        self._tests += count
        facts = {
            f"test/{n}": getattr(score, n) for n in ("mean_return", "mean_length", "success_rate")
        }
        self._test_returns.extend([one["r"] for one in env.monitored or ()] or score.returns)
        facts["test_history"] = np.mean(self._test_returns)
        facts["test/mean_Q"] = np.mean(values) if values else None
        if env.monitored:
            facts["test/mean_return"] = np.mean([episode["r"] for episode in env.monitored])
            facts["test/mean_length"] = np.mean([episode["l"] for episode in env.monitored])
        facts |= {"test/episode": self._tests, "new_tests": count}
        return {name: value for name, value in facts.items() if value is not None}

    def _keep_policies(self, model: Model, facts: dict[str, float]) -> None:
        names, interval = ["latest"], self._own["policy_epochs"]
        if (score := facts.get("test/success_rate", facts["test/mean_return"])) >= self._best_score:
            self._best_score = score
            names.append("best")
        if interval < math.inf and facts["epoch"] % interval == 0:
            names.append(str(facts["epoch"]))
        for name in names:
            model.save(self._log.dir / f"policy_{name}.safetensors")

    def _keep_if_best(self, model: Model, score: float) -> None:
        if score > self._best_score:
            self.best, self._best_score = model.policy, score
            if self._own["checkpoint_path"]:
                model.save(Path(self._own["checkpoint_path"], "model"))


def _normalisers(policy: Policy) -> dict[str, float]:
    """For each normaliser of ddpg or her, the mean of its means and of its deviations."""
    if (actor := policy._actor).network.head not in BOUNDED:
        return {}
    found, spaces, (_, mean, variance) = {}, actor.spaces, actor.moments
    if actor.network.preprocessor.settings.normalise_inputs:
        variance = np.maximum(
            variance, (actor.network.preprocessor.settings.least_deviation or 0) ** 2
        )
        # The inputs are the state, perhaps the achieved goal, the goal, and then any pixels.
        end = len(mean) - actor.network.preprocessor.compress(spaces.zeros()).pixels.size
        is_goal = np.zeros(len(mean), bool)
        is_goal[end - spaces.zeros().desired_goal.size : end] = True
        found = {
            "obs": (mean[~is_goal], variance[~is_goal]),
            "goal": (mean[is_goal], variance[is_goal]),
        }
    if returns := group(policy._extras, "return_moments"):
        found["ret"] = returns["mean"], returns["variance"]
    return {
        f"{name}_rms_{statistic}": float(values.mean())
        for name, (means, variances) in found.items()
        for statistic, values in {"mean": means, "std": variances**0.5}.items()
        if values.size
    }
