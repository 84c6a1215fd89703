import gymnasium as gym
import pytest

from afterwit import InputError
from afterwit.config.algorithms import ALGORITHMS
from afterwit.config.sources import read_config, resolve
from afterwit.envs.make import EnvSource
from on_policy import build
from toy_envs import Point, point

HER = ALGORITHMS["her"]


def resolved(env_id=None, preset=None, from_file=None, **given):
    return resolve("her", HER, EnvSource(env_id or point), preset, from_file or {}, given)


@pytest.mark.parametrize("env", ["CartPole-v1", "Hopper-v4", "PongNoFrameskip-v4"])
@pytest.mark.parametrize(("name", "like"), [("ppo", "ppo2"), ("ppo1", "ppo1"), ("ppo2", "ppo2")])
def test_each_ppo_has_baselines_settings_as_a_preset(name, like, env):
    found = resolve(name, ALGORITHMS[name], EnvSource(env), "baselines", {}, {})
    assert found.values() == resolve(like, ALGORITHMS[like], EnvSource(env), None, {}, {}).values()


def test_later_sources_win():
    assert resolved().values()["num_envs"] == 8
    assert resolved("FetchReach-v4", "paper").values()["num_envs"] == 38
    assert resolved(None, "paper", {"num_envs": 5}).values()["num_envs"] == 5
    assert resolved(None, "paper", {"num_envs": 5}, num_envs=6).values()["num_envs"] == 6


@pytest.mark.parametrize(("envs", "rows"), [(38, 4864), (2, 256)])
def test_the_paper_preset_is_the_published_recipe_at_any_scale(envs, rows):
    scale = {} if envs == 38 else {"num_envs": envs, "batch_size": rows}
    driver, settings = build("her", "FetchPush-v4", preset="paper", **scale)
    values = settings.values()
    published = {
        "num_envs": envs,
        "batch_size": rows,
        "cycle_length": 50,
        "updates_per_cycle": 40,
        "target_interval": 40,
        "target_rate": 0.05,
        "gamma": 0.98,
        "learning_rate": 1e-3,
        "random_actions": 0.3,
        "action_noise": 0.2,
        "action_penalty": 1,
        "hindsight_ratio": 4,
    }
    assert {name: values[name] for name in published} == published
    shapes = {name: layer[0].shape for name, layer in driver.state.weights.items()}
    hidden = {f"trunk_dense{index}": (256, 256) for index in (1, 2)}
    assert shapes == {"trunk_dense0": (25 + 3, 256), **hidden, "action": (256, 4)}


@pytest.mark.parametrize(
    "given",
    [
        {"hindsight": "none", "hindsight_ratio": 8},
        {"preset": "paper", "updates_per_step": 0.4},
        {"test_network": "online", "average_rate": 0.5},
        {"from_file": {"hindsight": "none", "hindsight_ratio": 8}},
    ],
)
def test_a_setting_that_has_no_effect_gets_a_notice(given):
    (notice,) = resolved(**given).notices()
    assert " has no effect, because " in notice


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [("ppo", "dueling"), ("ppo", "hindsight"), ("her", "value_network"), ("dqn", "critic_norm")],
)
def test_a_setting_that_the_algorithm_lacks_is_refused(algorithm, name):
    with pytest.raises(InputError, match=f"Unknown setting '{name}'"):
        resolve(algorithm, ALGORITHMS[algorithm], EnvSource(point), None, {}, {name: False})


@pytest.mark.parametrize("algorithm", ["ddpg", "td3", "sac", "tqc"])
def test_hindsight_brings_its_recipe_to_any_learner(algorithm):
    def values(**given):
        source = EnvSource("FetchReach-v4")
        chosen = resolve(algorithm, ALGORITHMS[algorithm], source, None, {}, given).values()
        return [chosen[name] for name in ("hindsight", "movement_share", "sizing")]

    assert (values(), values(hindsight="final")) == (["none", 0, False], ["final", 0.75, True])


@pytest.mark.parametrize(("limit", "gamma"), [(10, 0.9), (30, 0.95), (250, 0.99), (9999, 0.995)])
def test_the_discount_follows_the_time_limit(limit, gamma):
    _, settings = build("her", lambda: gym.wrappers.TimeLimit(Point(), limit))
    assert settings.values()["gamma"] == pytest.approx(gamma)


def test_a_runs_params_do_not_pass_for_another_preset_or_algorithm(short_run):
    params = read_config(short_run.dir / "params.json")
    with pytest.raises(InputError, match="another preset than paper"):
        resolved(None, "paper", params)
    with pytest.raises(InputError, match="another algorithm than ddpg"):
        resolve("ddpg", HER, EnvSource(point), None, params, {})


def test_additions_that_need_a_sparse_reward_switch_off_and_say_so():
    notices = []
    _, settings = build(
        "her", lambda: point(dense=True), notices, movement_bonus=0.3, sparse_reward=False
    )
    assert settings.values()["movement_bonus"] == 0
    assert "movement_bonus" in notices[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", ["\n# café\ngamma = 0.9\n\n", '\n{\n"gamma": 0.9\n}\n'])
def test_config_files_as_people_save_them(tmp_path, text, line_end, encoding):
    (tmp_path / "config").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert read_config(tmp_path / "config") == {"gamma": 0.9}


def test_a_config_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "a.toml").write_bytes('demos = "café.npz"'.encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.toml.*save it as UTF-8"):
        read_config(tmp_path / "a.toml")


@pytest.mark.parametrize("text", ["gamma 0.9", "{", "#" * 2_000_000], ids=["toml", "json", "huge"])
def test_an_unreadable_config_names_its_file(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match="Could not read the config file"):
        read_config(tmp_path / "config")


@pytest.mark.parametrize(
    ("name", "env", "saved", "later"),
    [
        ("ppo", "PongNoFrameskip-v4", {"preprocess": "atari"}, {"motion_gain": 1}),
        ("gail", "Pendulum-v1", {}, {"penalty_fade": 0}),
    ],
)
def test_a_saved_run_takes_no_later_setting_from_a_preset(name, env, saved, later):
    params = {"versions": {}, "algorithm": name, **saved}
    values = resolve(name, ALGORITHMS[name], EnvSource(env), None, params, {}).values()
    assert later.items() <= values.items()
