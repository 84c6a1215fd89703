import io
import math

import numpy as np
import pandas as pd
import pytest

import afterwit
from afterwit.cli.main import main
from written_runs import write_monitor, write_run

# For each variant and env, the final success of eight seeds.
SCORES = {
    "old": {
        "A-v0": [0.80, 0.62, 0.85, 0.71, 0.55, 0.92, 0.60, 0.78],
        "B-v0": [0.45, 0.29, 0.35, 0.58, 0.20, 0.40, 0.33, 0.49],
        "C-v0": [0.50, 0.64, 0.41, 0.66, 0.59, 0.72, 0.38, 0.61],
    },
    "new": {
        "A-v0": [0.91, 0.85, 0.98, 0.73, 0.88, 0.95, 0.67, 0.90],
        "B-v0": [0.42, 0.55, 0.31, 0.60, 0.47, 0.52, 0.38, 0.66],
        "C-v0": [0.77, 0.64, 0.80, 0.71, 0.55, 0.69, 0.83, 0.74],
    },
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for label, envs in SCORES.items():
        for env, finals in envs.items():
            for seed, final in enumerate(finals):
                write_run(root / label / f"{env}-{seed}", [0, final], env, seed=seed, label=label)
    return [root / "old", root / "new"]


# From rliable 1.2.0's get_interval_estimates, with aggregate_iqm (5,000 resamples) and
# probability_of_improvement (1,000). The intervals are random, so they agree only nearly.
@pytest.mark.parametrize(
    ("aggregate", "old", "new", "chance"),
    [
        (False, (0.7275, 0.61, 0.8375), (0.885, 0.7675, 0.94), (0.7890625, 0.5313, 0.9768)),
        (True, (0.558333, 0.5025, 0.6142), (0.699167, 0.65, 0.7483), (0.791667, 0.6588, 0.9141)),
    ],
)
def test_the_figures_are_rliables(runs, aggregate, old, new, chance):
    rows = afterwit.table(runs, aggregate=aggregate)
    assert len(rows) == (2 if aggregate else 6)
    ours = [*rows[["iqm", "low", "high"]].to_numpy()[:2], rows.loc[1, "p_beats_baseline":"p_high"]]
    for (middle, *ends), theirs, near in zip(ours, (old, new, chance), (5, 5, 20), strict=True):
        assert middle == pytest.approx(theirs[0], abs=1e-6)
        assert ends == pytest.approx(theirs[1:], abs=near / 1000)


def test_the_baseline_and_the_direction_turn_the_probability_round(runs):
    assert afterwit.table(runs, baseline="new").p_beats_baseline[0] == 1 - 0.7890625
    assert afterwit.table(runs, lower_is_better=True).p_beats_baseline[1] == 1 - 0.7890625


def test_returns_are_normalised_before_envs_are_pooled(tmp_path):
    for env, finals in {"A-v0": (0, 0.1), "B-v0": (0.5, 1)}.items():
        for label, final in zip("ab", finals, strict=True):
            write_run(tmp_path / f"{label}{env}", [final], env, label=label)
    rows = afterwit.table(tmp_path, y="return", aggregate=True)
    assert (list(rows.iqm), rows.measure[0]) == ([0, 1], "normalised return")


def test_runs_that_never_reach_the_target_count_in_the_median(tmp_path):
    for seed, curve in enumerate([[0.9, 0, 1], [0, 0.5, 1], [0, 0, 0.5]]):
        write_run(tmp_path / str(seed), curve, seed=seed)
    assert list(afterwit.table(tmp_path).loc[0, ["steps_to_target", "reached"]]) == [3000, 2]
    assert afterwit.table(tmp_path, target=0.5).steps_to_target[0] == 2000
    assert math.isnan(afterwit.table(tmp_path, target=2).steps_to_target[0])


def test_one_lucky_training_episode_does_not_reach_the_target(tmp_path):
    write_monitor(tmp_path / "run", [1] + [0] * 99 + [1] * 100)
    assert afterwit.table(tmp_path, target=0.5).steps_to_target[0] == 1500


def test_a_label_stays_text_in_every_format(tmp_path, capsys):
    write_run(tmp_path / "run", [0.5], label="=50% a_b|c\n& \\input{x}")
    shown = {}
    for form in ("text", "csv", "markdown", "latex"):
        assert main(["table", str(tmp_path), "--format", form, "--y", "return"]) == 0
        shown[form] = capsys.readouterr().out
    assert shown["text"].splitlines()[1].split()[-4:] == ["FetchPush-v4", "return", "1", "-25"]
    assert pd.read_csv(io.StringIO(shown["csv"])).variant[0] == "'=50% a_b|c & \\input{x}"
    assert shown["markdown"].splitlines()[2].startswith(r"| =50% a\_b\|c \& \\input{x} | Fetch")
    assert shown["latex"].splitlines()[4] == (
        r"=50\% a\_b\textbar{}c \& \textbackslash{}input\{x\} & FetchPush-v4 & return & 1 "
        r"& $-$25 \\"
    )


def test_an_unfinished_run_is_named(tmp_path):
    write_run(tmp_path / "run", [0.5], steps=5000)
    with pytest.warns(UserWarning, match="scored at 1,000 of 5,000 steps"):
        afterwit.table(tmp_path)


def test_an_unfinished_run_is_not_pooled_with_finished_ones(tmp_path):
    for seed, curve in enumerate([[0.1], [0, 0, 1], [0, 0, 0.8], [0, 0.3]]):
        write_run(tmp_path / str(seed), curve, seed=seed, steps=3000)
    with pytest.warns(UserWarning, match="kept apart"):
        rows = afterwit.table(tmp_path)
    assert dict(zip(rows.variant, rows.iqm, strict=True)) == {
        "her": 0.9,
        "her (at 1,000 of 3,000 steps)": 0.1,
        "her (at 2,000 of 3,000 steps)": 0.3,
    }
    assert rows.baseline[0] == "her"
    with pytest.warns(UserWarning, match="left out of the aggregate"):
        assert list(afterwit.table(tmp_path, aggregate=True).iqm) == [0.9]


@pytest.mark.parametrize("rule", [{"until_success": 0.5}, {"max_seconds": 100}])
def test_a_run_that_its_own_rule_ended_is_finished(tmp_path, rule):
    write_run(tmp_path / "a", [0.5], steps=9000, **rule)
    write_run(tmp_path / "b", [0, 0.7], seed=1, steps=9000, **rule)
    assert list(afterwit.table(tmp_path).loc[0, ["variant", "runs"]]) == ["her", 2]


def test_a_clone_is_finished_only_if_its_patience_ended_it(tmp_path):
    options = {"steps": "1M", "patience": 1, "hidden": 8, "batch_size": 8, "eval_episodes": 0}
    noise = np.random.default_rng(0).uniform(-1, 1, (2, 80, 8))
    data = {"observations": noise[0], "actions": noise[1], "lengths": [4] * 20}
    run = afterwit.train("bc", data=data, out=tmp_path, quiet=True, **options)
    assert run.stop_reason == "patience"
    assert afterwit.table(tmp_path, y="validation_loss").variant[0] == "bc"
    (tmp_path / "log.txt").write_text("")
    with pytest.warns(UserWarning, match="kept apart"):
        afterwit.table(tmp_path, y="validation_loss")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--baseline=neww", "did you mean 'new'"),
        ("--y=sucess", "did you mean 'success'"),
        ("--info-keys=distance", "Unknown column 'distance'"),
        ("--target=high", "target must be a finite number"),
        ("--out=table.png", "out must end in"),
    ],
)
def test_bad_input_is_refused(runs, flag, message, capsys):
    assert main(["table", str(runs[1]), flag]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "second", "variants"),
    [
        (
            {"env": "A-v0", "eval_env": "C-v0"},
            {"env": "B-v0", "eval_env": "C-v0"},
            "env=A-v0 env=B-v0",
        ),
        ({"env": "a:A-v0"}, {"env": "b:A-v0"}, "env=a:A-v0 env=b:A-v0"),
        (
            {"env": None, "env_function": "Arm#1"},
            {"env": None, "env_function": "Arm#2"},
            "env_function=Arm#1 env_function=Arm#2",
        ),
        ({"data": "a", "data_checksum": "1"}, {"data": "b", "data_checksum": "2"}, "data=a data=b"),
        ({"data": "a", "data_checksum": "1"}, {"data": "a", "data_checksum": "2"}, "data=a data=2"),
        ({"data": "a", "data_checksum": "1"}, {"data": "moved", "data_checksum": "1"}, "mine"),
        ({"gamma": 0.9}, {"gamma": 0.5, "own_label": None}, "gamma=0.9 gamma=0.5"),
        ({"init": "seed-0"}, {"init": "seed-1"}, "mine"),
    ],
)
def test_a_label_pools_no_other_task_and_no_run_that_inherited_it(
    tmp_path, first, second, variants
):
    for seed, params in enumerate([first, second]):
        write_run(
            tmp_path / str(seed), [1], seed=seed, label="mine", **{"own_label": True} | params
        )
    assert [
        one.removeprefix("mine, ") for one in afterwit.table(tmp_path).variant
    ] == variants.split()


def test_a_score_belongs_to_the_env_of_the_tests(tmp_path):
    write_run(tmp_path / "a", [1], "A-v0", eval_env="function", eval_env_function="make 1")
    write_run(tmp_path / "b", [1], "A-v0", eval_env="function")
    write_run(tmp_path / "c", [1], "A-v0", eval_env="mine:B-v0")
    assert list(afterwit.table(tmp_path).env) == [
        "make 1 (eval_env)",
        "function (eval_env)",
        "B-v0",
    ]


@pytest.mark.parametrize("form", ["{a}-{env}", "{a}-{env}_1", "{env}_{a}_seed2", "{a}/{env}_1"])
def test_folders_that_name_their_env_aggregate(tmp_path, form):
    for score, algorithm in enumerate(["sac", "tqc"]):
        for env in ("Ant-v4", "ALE/Pong-v5"):
            write_monitor(
                tmp_path / form.format(a=algorithm, env=env.replace("/", "-")), [score], env
            )
    rows = afterwit.table(tmp_path, aggregate=True)
    assert (list(rows.variant), list(rows.iqm)) == (["sac", "tqc"], [0, 1])


def test_a_zoo_folder_names_the_env_that_its_monitor_does_not(tmp_path):
    write_monitor(tmp_path / "ppo-Ant-v4", [1], "None")
    assert list(afterwit.table(tmp_path).loc[0, ["variant", "env"]]) == ["ppo", "Ant-v4"]


@pytest.mark.parametrize("tool", [afterwit.table, afterwit.plot])
@pytest.mark.parametrize("y", ["success", "note"])
def test_a_known_name_with_no_values_is_not_called_unknown(tmp_path, tool, y):
    (tmp_path / "progress.csv").write_text("steps,eprewmean,note\n1,2,\n")
    with pytest.raises(afterwit.InputError, match=f"No run has logged {y}"):
        tool(tmp_path, y=y)


def test_a_heading_is_no_formula(tmp_path):
    (tmp_path / "progress.csv").write_text("steps,eprewmean,@A1\n1,2,3\n")
    afterwit.table(tmp_path, tmp_path / "out.csv", info_keys=["@A1"])
    assert list(pd.read_csv(tmp_path / "out.csv"))[-3:] == ["'@A1", "'@A1_low", "'@A1_high"]


@pytest.mark.parametrize(("params", "cut"), [('{"eval_env": "B-v0"}', ""), ("{}", "2")])
def test_trainings_success_does_not_stand_in_for_that_of_the_tests(tmp_path, params, cut):
    names = "total/steps,train/success_rate,test/mean_return,test/cut_episodes"
    (tmp_path / "progress.csv").write_text(f"{names}\n10,1,-7,{cut}\n")
    (tmp_path / "params.json").write_text(params)
    assert list(afterwit.table(tmp_path).loc[0, ["measure", "iqm"]]) == ["return", -7]
