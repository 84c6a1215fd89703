"""The one loop that trains every algorithm: collect, learn, report."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor

from afterwit.core import cores, seeds
from afterwit.core.steps import Episode
from afterwit.envs.vector import Vector
from afterwit.training import evaluation
from afterwit.training.agent import Agent
from afterwit.training.collection import Collector
from afterwit.training.evaluation import Score
from afterwit.training.interrupts import Interrupted, stop_requests
from afterwit.training.recorder import Recorder
from afterwit.training.run_settings import RunSettings
from afterwit.training.tally import Tally


def run(agent: Agent, collector: Collector, test_envs: Vector | None, recorder: Recorder) -> None:
    settings, tally, envs = recorder.settings, recorder.tally, collector.vector
    with stop_requests() as stop, ThreadPoolExecutor(1, "afterwit-learn") as learner:
        while tally.steps < settings.steps and not tally.solved and not stop.is_set():
            before = tally.steps
            episodes, metrics = _cycle(agent, collector, learner, tally, settings.steps)
            tally.add_cycle(collector.steps, episodes, metrics)
            tally.episodes_started, tally.episodes_dropped = collector.started, collector.dropped
            recorder.cycle(episodes)

            if (
                _passed(settings.eval_interval, before, tally.steps)
                or tally.steps >= settings.steps
            ):
                recorder.report(_test(agent, test_envs, settings, tally) if test_envs else None)
                if test_envs and envs.borrowed:  # The agent has cut any episode just here.
                    collector.abandon_episodes()
            if _passed(settings.save_interval, before, tally.steps):
                recorder.keep_policy()
            recorder.save_if_due()
        recorder.save()
        if stop.is_set():
            raise Interrupted(recorder.path, tally.steps, recorder.params)


def _cycle(
    agent: Agent, collector: Collector, learner: Executor, tally: Tally, budget: int
) -> tuple[list[Episode], Mapping[str, float]]:
    """Collects and learns. The envs stay on this thread, as simulators with a window require."""
    length = min(agent.cycle_length, math.ceil((budget - tally.steps) / agent.num_envs))
    if agent.is_offline:
        agent.study(length)
        collector.steps = length * agent.num_envs
        return [], agent.learn(tally.cycles, tally.progress(budget))
    explore = agent.explorer(tally.cycles)
    if not agent.overlap:
        steps, episodes = collector.collect(explore, length, one_episode=agent.one_episode)
        agent.observe(steps)
        return episodes, agent.learn(tally.cycles, tally.progress(budget))

    # Each side waits for the other at the end, so results never depend on which is faster.
    collector.vector.threads = max(1, cores.available() - cores.for_learning())
    learning = learner.submit(agent.learn, tally.cycles, tally.progress(budget))
    learning.add_done_callback(lambda _: setattr(collector.vector, "threads", cores.available()))
    steps, episodes = collector.collect(explore, length, one_episode=agent.one_episode)
    metrics = learning.result()
    agent.observe(steps)
    return episodes, metrics


def _test(agent: Agent, envs: Vector, settings: RunSettings, tally: Tally) -> Score:
    """Tests cheaply, and goes on to 100 episodes only with a policy that may reach the target."""

    def fresh_seeds() -> Iterator[int]:
        while True:
            tally.test_episodes_started += 1
            yield seeds.env_seed(settings.seed, seeds.Use.TEST_EPISODE, tally.test_episodes_started)

    policy, target = agent.policy(), settings.until_success
    episodes = evaluation.play(policy, envs, fresh_seeds(), settings.eval_episodes)
    if target is not None:
        episodes, tally.solved = evaluation.confirm(policy, envs, fresh_seeds(), target, episodes)
    tally.test_episodes += len(episodes)
    return Score.of(episodes)


def _passed(interval: int, before: int, now: int) -> bool:
    return interval > 0 and now // interval > before // interval
