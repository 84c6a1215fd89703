import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.tools.curves import Curve, aligned, curve
from afterwit.tools.labels import labels
from written_runs import write_monitor, write_run


@pytest.fixture
def seeds(tmp_path):
    for seed, last in enumerate([0.2, 0.4, 0.9]):
        write_run(tmp_path / f"run-{seed}", [0, last], seed=seed)
    return tmp_path


def band_at_the_end(band):
    x, y = band.get_paths()[0].vertices.T
    return y[x == x.max()].min(), y[x == x.max()].max()


def test_the_default_is_median_success_with_quartiles(seeds):
    (axes,) = afterwit.plot(seeds).axes
    assert (axes.get_title(), axes.get_ylabel()) == ("FetchPush-v4", "Success rate")
    assert axes.lines[0].get_xydata().tolist() == [[1000, 0], [2000, 0.4]]
    assert band_at_the_end(axes.collections[0]) == pytest.approx((0.3, 0.65))


def test_mean_return_against_time(seeds):
    (axes,) = afterwit.plot(seeds, x="time", y="return", average="mean").axes
    assert axes.get_xlabel() == "Minutes"
    assert axes.lines[0].get_xydata()[-1] == pytest.approx([200 / 60, -25])
    widths = [np.ptp(band_at_the_end(band)) / 2 for band in axes.collections]
    assert widths == pytest.approx([325**0.5, (325 / 3) ** 0.5])


def test_episodes_are_smoothed(tmp_path):
    write_monitor(tmp_path / "ppo-0", [0, 0, 6, 0])
    (axes,) = afterwit.plot(tmp_path, smooth=0.5).axes
    assert axes.lines[0].get_xydata().tolist() == [[10, 0], [20, 2], [30, 2], [40, 3]]


def test_a_panel_for_each_env_or_one_for_all(tmp_path):
    for env in ("FetchPush-v4", "FetchPushDense-v4"):
        for hindsight in ("future", "none"):
            for seed in range(2):
                folder = tmp_path / f"{env}{hindsight}{seed}"
                write_run(folder, [0, 1], env, hindsight=hindsight, seed=seed, bonus=len(env))
    figure = afterwit.plot(tmp_path)
    assert [len(axes.lines) for axes in figure.axes] == [2, 2]
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "her, hindsight=future (2 runs)",
        "her, hindsight=none (2 runs)",
    ]
    (axes,) = afterwit.plot(tmp_path, one_panel=True).axes
    assert len({line.get_color() for line in axes.lines}) == 4
    assert axes.lines[3].get_label() == "FetchPushDense-v4: her, hindsight=none"


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([{"seed": 0}, {"seed": 1, "workers": 2}], ["her", "her"]),
        ([{"a": 1}, {"a": 2, "algorithm": "sac"}], ["her", "sac"]),
        ([{"a": 1, "b": 0.5}, {"a": 2.0, "b": 0.1}], ["her, a=1, b=0.5", "her, a=2, b=0.1"]),
        ([{"a": 1}, {"a": 2, "preset": "paper"}], ["her", "her, preset=paper"]),
        ([dict.fromkeys("abcd", n) for n in (1, 2)], ["her, a=1", "her, a=2"]),
    ],
)
def test_labels_name_what_differs(tmp_path, runs, expected):
    for index, params in enumerate(runs):
        write_run(tmp_path / str(index), [0], **params)
    assert labels(afterwit.load_results(tmp_path)) == expected


def test_a_run_from_before_a_setting_joins_those_that_do_as_it_did(tmp_path):
    since = {"ranks": 1, "ou_theta": 0.15, "critic_l2": 0.0}
    for index, params in enumerate([{}, since, since | {"critic_l2": 0.01}]):
        write_run(tmp_path / str(index), [0], versions={}, seed=index, **params)
    expected = ["her, critic_l2=0", "her, critic_l2=0", "her, critic_l2=0.01"]
    assert labels(afterwit.load_results(tmp_path)) == expected


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["a2c-0", "a2c-11", "ppo2-0"], ["a2c", "a2c", "ppo2"]),
        (["new/ppo-0", "old/ppo-0"], ["new/ppo", "old/ppo"]),
        (["sac/Hopper-v2_1", "sac/Hopper-v2_2", "td3/seed0"], ["sac", "sac", "td3"]),
    ],
)
def test_other_programs_runs_are_named_by_folder(tmp_path, folders, expected):
    for folder in folders:
        write_monitor(tmp_path / folder, [0])
    assert labels(afterwit.load_results(tmp_path)) == expected


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ({"a/0": 0, "a/1": 1, "b/0": 0, "b/1": 1}, ["her, a", "her, a", "her, b", "her, b"]),
        ({"a-0": 0, "a-1": 1, "b-1": 1}, ["her, a", "her, a", "her, b"]),
        ({"env-0": 0, "env-1": 0}, ["her, env-0", "her, env-1"]),
        ({"a/0": 0, "b/1": 1}, ["her", "her"]),
    ],
)
def test_runs_that_repeat_a_seed_are_named_by_folder(tmp_path, seeds, expected):
    for folder, seed in seeds.items():
        write_run(tmp_path / folder, [0], env=None, seed=seed)
    assert labels(afterwit.load_results(tmp_path)) == expected


def test_columns_are_found_in_any_case(tmp_path):
    (tmp_path / "progress.csv").write_text("TIMESTEPSSOFAR,EPREWMEAN\n10,3\n")
    assert afterwit.plot(tmp_path).axes[0].lines[0].get_xydata().tolist() == [[10, 3]]


def test_control_characters_leave_an_svg_valid(tmp_path):
    write_run(tmp_path / "run", [0], env="A\x1b[2J\ud800", algorithm="b\0\uffff")
    afterwit.plot(tmp_path, tmp_path / "a.svg", title="\x07")
    texts = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {r"A\x1b[2J\ud800", r"b\x00\uffff", r"\x07"} <= texts


def test_a_curve_lasts_while_half_of_its_runs_do_and_a_solved_run_lasts():
    def run(length, solved=False):
        return Curve(np.arange(length), np.full(length, length), solved)

    assert aligned([run(1), run(3), run(5)])[0].tolist() == [0, 1, 2]
    assert aligned([run(1, True), run(3, True), run(5)])[1][:, 4].tolist() == [1, 3, 5]


def test_steps_of_baselines_her_follow_from_its_episodes(tmp_path):
    folder = write_monitor(tmp_path / "her", [0])
    (folder / "1.monitor.csv").write_bytes((folder / "0.monitor.csv").read_bytes())
    (folder / "progress.csv").write_text("test/success_rate,train/episode\n0.5,3\n1,6\n")
    (run,) = afterwit.load_results(folder)
    assert curve(run, "steps", "success").x.tolist() == [60, 120]


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("new/a.PDF", b"%PDF")])
def test_formats(seeds, name, start):
    assert main(["plot", str(seeds), "--out", str(seeds / name)]) == 0
    assert (seeds / name).read_bytes().startswith(start)


def test_the_command_keeps_text_as_it_is_and_needs_no_jax(tmp_path):
    write_monitor(tmp_path / "_$x^$-0", [1, 2], env="$a_$")
    command = [sys.executable, "-X", "importtime", "-m", "afterwit", "plot", str(tmp_path)]
    command += ["--out", str(tmp_path / "a.svg"), "--title", "$5 & $6"]
    imported = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    assert "jax" not in imported
    assert "mujoco" not in imported
    picture = (tmp_path / "a.svg").read_text()
    assert all(f">{text}</text>" in picture for text in ("_$x^$", "$a_$", "$5 &amp; $6"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out a.jpg", "must end in .png"),
        ("--smooth 10", "at most 1"),
        ("--x step", "did you mean 'steps'"),
        ("--y test/sucess_rate", "did you mean 'test/success_rate'"),
        ("--average mode", "Unknown average"),
    ],
)
def test_bad_options(seeds, options, message, capsys):
    assert main(["plot", str(seeds), *options.split()]) == 2
    assert message in capsys.readouterr().err


def test_runs_with_nothing_to_show_are_named(tmp_path):
    with pytest.raises(afterwit.InputError, match="Found no progress"):
        afterwit.plot(tmp_path)
    write_monitor(tmp_path / "plain", [1])
    with pytest.raises(afterwit.InputError, match="No run has logged success"):
        afterwit.plot(tmp_path, y="success")
    write_run(tmp_path / "goals", [1])
    with pytest.warns(UserWarning, match="Left out .*plain"):
        afterwit.plot(tmp_path, y="success")


def test_many_panels_keep_their_labels_apart_and_on_the_page(tmp_path):
    for task in range(13):
        write_run(tmp_path / str(task), [0, -2500], f"Task{task}-v0")
    figure = afterwit.plot(tmp_path, y="return", title="All")
    figure.draw_without_rendering()
    boxes = [one.get_tightbbox() for one in (*figure.axes, *figure.legends, *figure.texts)]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 15
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
