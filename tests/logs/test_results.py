import math
import os
import random
import warnings
from pathlib import Path

import pandas as pd
import pytest

import afterwit
from afterwit.logs import tables
from afterwit.logs.progress import ProgressLog
from written_runs import write_monitor

REAL = Path(__file__).parents[3] / "shared" / "data" / "logs"
needs_real_logs = pytest.mark.skipif(
    not REAL.is_dir() and not os.environ.get("CI"), reason="no folder of real logs"
)
HEADER = '# {"t_start": 10.5, "env_id": "Hopper-v5"} \n'
MONITOR = HEADER + "r,l,t\n-1.5,1000,2.25\n1234.5,20,13.5\n"
EPISODES = [[-1.5, 1000, 2.25], [1234.5, 20, 13.5]]


def read(folder, files=None):
    """The one run in `folder`, once it has these files, and the warnings about it."""
    for name, content in (files or {}).items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (result,) = afterwit.load_results(folder)
    return result, "\n".join(str(warning.message) for warning in caught)


@needs_real_logs
@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean", "reports", "last"),
    [
        ("ppo2-mpi-humanoid", 4244, 4244000, 57666.795636, (500, 14), {"total_timesteps": 1024000}),
        ("her-fetchreach-mpi", 3200, 160000, -13.313125, (10, 11), {"test/success_rate": 1}),
        ("her-nul-damaged", 1283, 64150, -46.268122, (2, 11), {"column 6": 40}),
        ("sb3-her-fetchpush", 7500, 375000, -26.732133, (0, 0), {}),
        ("ddpg-json", 2, 2000, -275.196588, (1, 26), {"rollout/return": -275.19658810885403}),
        ("empty-run", 0, 0, math.nan, (0, 0), {}),
    ],
)
def test_real_logs(name, episodes, steps, mean, reports, last):
    result, warned = read(REAL / name)
    assert (len(result.monitor), result.monitor.l.sum()) == (episodes, steps)
    assert result.monitor.r.mean() == pytest.approx(mean, abs=1e-6, nan_ok=True)
    assert result.progress.shape == reports
    assert {column: result.progress[column].iloc[-1] for column in last} == last
    assert ("3.0.monitor.csv, line 3" in warned) if "damaged" in name else not warned


@pytest.mark.parametrize(
    "content",
    [
        *(MONITOR.replace("\n", end) for end in ("\n", "\r\n", "\r", "\r\r\n", "\n\n")),
        MONITOR.encode("utf-8-sig"),
        MONITOR.encode("utf-16"),
        '"# {""t_start"": 10.5"," ""env_id"": ""Hopper-v5""} ",,\n'
        'r,l,t,\n-1.5,"1,000",2.25,\n"1,234.5",20,13.5,\n,,,\n',
        'sep=;\n"# {""t_start"": 10.5";" ""env_id"": ""Hopper-v5""} ";\n'
        "r;l;t\n-1,5;1.000;2,25\n1.234,5;20;1,35E+01\n",
        HEADER + '"r","l","t"\n"-1,5","1000","2,25"\n"1234,5","20","13,5"\n',
        HEADER + "r\tl\tt\n-1,5\t1000\t2,25\n1234,5\t20\t13,5\n",
        HEADER + "r;l;t\n-1.5;1000;2.25\n1234.5;20;13.5\n",
        *(MONITOR.replace("-1.5", negative) for negative in ("(1.5)", "1.5-")),
        HEADER + "R , L , T\n-1.5 , 1000 , 2.25\n1234.5 , 20 , 13.5\n",
    ],
)
def test_every_spelling_of_a_monitor_reads_alike(tmp_path, content):
    result, warned = read(tmp_path, {"monitor.csv": content})
    assert result.monitor.to_numpy().tolist() == EPISODES
    assert (result.env, warned) == ("Hopper-v5", "")


@pytest.mark.parametrize("end", ["7", "7.5,2", "7.5,20,", "7.5,20,1", "x,2,20\n", "7,2,20,9\n"])
def test_a_broken_row_is_dropped_by_file_and_line(tmp_path, end):
    result, warned = read(tmp_path, {"0.monitor.csv": MONITOR + end})
    assert result.monitor.to_numpy().tolist() == EPISODES
    assert warned.startswith(f"{tmp_path / '0.monitor.csv'}, line 5: dropped")


def test_whole_rows_survive_damage_around_them(tmp_path):
    content = HEADER + 'r,l,t\n"3,1\n8,\0\0\0-1.5,1000,2.25\nr,l,t\n1234.5,20,13.5'
    result, warned = read(tmp_path, {"monitor.csv": content})
    assert result.monitor.to_numpy().tolist() == EPISODES
    assert all(w in warned for w in ("lines 3, 5: dropped", "line 4: dropped", "line 6: kept"))


def test_a_monitor_can_be_read_at_any_moment_of_its_writing(tmp_path):
    for length in range(0, len(MONITOR), 3):
        result, _ = read(tmp_path, {"monitor.csv": MONITOR[:length]})
        whole = max(0, MONITOR[:length].count("\n") - 2)
        assert result.monitor.to_numpy().tolist()[:whole] == EPISODES[:whole]


def test_monitors_merge_by_the_clock(tmp_path):
    old = '{"t_start": 8.5, "env_id": null}\n{"r": 7, "l": 5, "t": 6}\n{"r": 7, "l'
    files = {"0.monitor.csv": MONITOR, "1.monitor.json": old, "2.monitor.csv": ""}
    result, warned = read(tmp_path, files)
    assert result.monitor.to_numpy().tolist() == [[-1.5, 1000, 4.25], [7, 5, 6], [1234.5, 20, 15.5]]
    assert "1.monitor.json, line 3" in warned


def test_an_episode_that_diverged_keeps_its_steps(tmp_path):
    result, warned = read(tmp_path, {"monitor.csv": MONITOR + "nan,5,14\n"})
    assert (result.monitor.l.sum(), result.monitor.r.count(), warned) == (1025, 2, "")


def test_success_may_be_written_as_words(tmp_path):
    content = HEADER + "r,l,t,is_success,note\n1,1,1,True,a\n1,1,2,FALSE,b\n1,1,3,,c\n"
    result, _ = read(tmp_path, {"monitor.csv": content})
    assert result.monitor.is_success.fillna(-1).tolist() == [1, 0, -1]
    assert result.monitor.note.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_our_progress_reads_back(tmp_path, form):
    log = ProgressLog(tmp_path, [form], [])
    log.write({"total/steps": 10})
    log.write({"total/steps": 20, "loss": 0.1 + 0.2})
    result, warned = read(tmp_path, {"params.json": '{"seed": 3}', "metadata.json": "{"})
    assert result.progress.fillna(-1).to_dict("list") == {
        "total/steps": [10, 20],
        "loss": [-1, 0.1 + 0.2],
    }
    assert (result.params, result.metadata, len(result.monitor)) == ({"seed": 3}, {}, 0)
    assert "metadata.json" in warned


def test_progress_under_a_title_and_with_a_bad_cell(tmp_path):
    content = "My results,\na,total/steps\n1,100\n#DIV/0!,200\n3,300\n4,40"
    result, warned = read(tmp_path, {"progress.csv": content})
    assert result.progress.fillna(-1).to_numpy().tolist() == [[1, 100], [-1, 200], [3, 300]]
    assert all(f"line {line}: dropped" in warned for line in (1, 4, 6))


@pytest.mark.parametrize("name", ["monitor.csv", "progress.csv"])
@pytest.mark.parametrize("separator", ",;")
def test_pandas_reads_plain_lines_as_they_are_read_one_by_one(
    tmp_path, monkeypatch, name, separator
):
    rng = random.Random(0)
    faults = ["", "1,2", "r,l,t,is_success,note", "\0\0", "1,x,3,4,a", "# a,1,2,3,4", "nan,1,9,?,b"]
    rows = [f"{rng.random()},5,{t},{rng.choice(['True', '', '0'])},a" for t in range(300)]
    for fault in faults:
        rows.insert(rng.randrange(300), fault)
    rows[::2] = [row.removesuffix("a") for row in rows[::2]]
    content = "\n".join(["r,l,t,is_success,note", *rows, "1,1,1,1,"])
    files = {name: content.replace(",", ";").replace(".", ",") if separator == ";" else content}
    fast, fast_warned = read(tmp_path, files)
    monkeypatch.setattr(tables._LogFile, "_take_plain", lambda *_: pd.DataFrame())
    slow, slow_warned = read(tmp_path)
    frames = [getattr(result, name.removesuffix(".csv")) for result in (fast, slow)]
    pd.testing.assert_frame_equal(*frames)
    assert len(frames[0]) > 300
    assert sorted(fast_warned.splitlines()) == sorted(slow_warned.splitlines())


def test_columns_are_known_in_any_case(tmp_path):
    files = {"monitor.csv": "R,L,T,IS_SUCCESS\n1,1,1,1\n", "progress.csv": "TOTAL/STEPS,Own\n1,2\n"}
    result, _ = read(tmp_path, files)
    assert [*result.monitor, *result.progress] == [
        "r",
        "l",
        "t",
        "is_success",
        "total/steps",
        "Own",
    ]


def test_a_log_in_another_encoding_is_refused(tmp_path):
    with pytest.raises(afterwit.InputError, match=r"monitor\.csv.*save it as UTF-8"):
        read(tmp_path, {"monitor.csv": MONITOR.replace("Hopper", "Café").encode("cp1252")})


@pytest.mark.parametrize("start", ['"noon"', "NaN", "9" * 400, "[1]"])
def test_an_edited_start_time_is_named_and_loses_no_row(tmp_path, start):
    result, warned = read(tmp_path, {"monitor.csv": MONITOR.replace("10.5", start)})
    assert result.monitor.to_numpy().tolist() == EPISODES
    assert "t_start of" in warned


def test_each_run_is_found_once(tmp_path):
    for name in ("image-processing/b", "a", "a-proc1", "a/logs-rank001-proc", "a/afterwit-proc0"):
        write_monitor(tmp_path / name, [1])
    for name in ("logs-post-proc", "no-proc2", "pre-proc"):
        write_monitor(tmp_path / name, [1])
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    found = afterwit.load_results([str(tmp_path), tmp_path / "a"])
    assert [Path(result.dirname).name for result in found] == [
        "a",
        "b",
        "logs-post-proc",
        "no-proc2",
        "pre-proc",
    ]
    with pytest.raises(afterwit.InputError, match="nowhere does not exist"):
        afterwit.load_results(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("params", "json_rows", "steps"),
    [
        ('{"log_formats": ["csv"]}', 3, [10, 20]),
        ('{"log_formats": ["json", "log"]}', 1, [1]),
        ('{"log_formats": ["log"]}', 1, []),
        ("{}", 1, [10, 20]),
        ("{}", 2, [1, 1]),
    ],
)
def test_a_stale_progress_file_is_not_read(tmp_path, params, json_rows, steps):
    files = {"progress.csv": "steps\n10\n20\n", "progress.json": '{"steps": 1}\n' * json_rows}
    result, _ = read(tmp_path, files | {"params.json": params})
    assert list(result.progress.get("steps", [])) == steps


def test_a_log_that_was_locked_is_read_from_its_whole_copy(tmp_path):
    result, _ = read(tmp_path, {"progress.csv": "steps\n1\n", "progress.csv.new": "steps\n1\n2\n"})
    assert list(result.progress.steps) == [1, 2]


def test_a_column_of_progress_is_no_formula(tmp_path):
    ProgressLog(tmp_path, ["csv"], [{"@x": -1}])
    assert (tmp_path / "progress.csv").read_text() == "'@x\n-1\n"
