import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.tools import jobs
from runs import episodes
from toy_envs import point

UNTRAINED = ["--steps", "80", "--eval-episodes", "0", "--hindsight", "none"]


def test_each_seed_is_the_run_that_it_would_be_alone(tmp_path, capsys):
    command = ["train", "dqn", "CartPole-v1", *UNTRAINED]
    assert main([*command, "--seed", "5", "--seeds", "2", "--out", str(tmp_path)]) == 0
    assert "seed-6: 80 steps" in capsys.readouterr().err
    assert main([*command, "--seed", "6", "--out", str(tmp_path / "alone")]) == 0
    first, second, alone = (episodes(tmp_path / name) for name in ("seed-5", "seed-6", "alone"))
    assert first != second == alone
    assert main([*command, "--seed", "5", "--seeds", "2", "--out", str(tmp_path)]) == 2
    with pytest.raises(afterwit.InputError, match="seed-6 already holds a run"):
        afterwit.train_seeds("dqn", "CartPole-v1", seeds=[7, 6], out=tmp_path)
    assert not (tmp_path / "seed-7").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 3}, "a list or a range"),
        ({"seeds": [1, 1]}, "different numbers"),
        ({"seeds": range(10**12)}, "from 1 to 1,000"),
        ({"seed": 1}, "seed would have no effect"),
        ({"env": point()}, "need copies"),
        ({"env": "jax/BitFlipping-v0", "gama": 1}, "did you mean 'gamma'"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.train_seeds("dqn", **{"env": "CartPole-v1", "seeds": [0, 1], **options})
    assert not list(tmp_path.glob("runs/*"))


def test_the_same_call_carries_on_after_ctrl_c_and_no_other_does(tmp_path, monkeypatch):
    def in_this_process(waiting, *_):
        yield from ((job, job.call()) for job in waiting)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "run_jobs", in_this_process)
    options = {"steps": 80, "eval_interval": 40, "eval_episodes": 0, "checkpoint_seconds": 0}
    options |= {"seeds": [0, 1], "out": tmp_path, "hindsight": "none"}
    arguments = "dqn", lambda: gym.make("CartPole-v1")
    with pytest.raises(KeyboardInterrupt, match="The same command carries on"):
        afterwit.train_seeds(*arguments, callback=interrupt, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["seed-0"]
    with pytest.raises(afterwit.InputError, match="already holds a run"):
        afterwit.train_seeds(*arguments, gamma=0.5, **options)
    with pytest.raises(afterwit.InputError, match="already holds a run"):
        afterwit.train_seeds("dqn", lambda: gym.make("Acrobot-v1"), **options)
    assert [run.steps for run in afterwit.train_seeds(*arguments, **options)] == [80, 80]


def test_seeds_learn_from_data_alone_and_pass_on_their_notices(tmp_path):
    data = {
        "observations": np.eye(8),
        "actions": np.eye(8),
        "rewards": np.ones(8),
        "lengths": [4, 4],
    }
    options = {"data": data, "updates": 2, "hidden": 8, "batch_size": 8, "eval_episodes": 3}
    with pytest.warns(UserWarning, match="eval_episodes has no effect"):
        (run,) = afterwit.train_seeds("iql", seeds=[4], out=tmp_path, quiet=True, **options)
    assert (run.dir.name, run.policy.info["offline_updates"]) == ("seed-4", 2)
