"""Logs and saves that another program holds open."""

from pathlib import Path

import pytest

from afterwit import Error
from afterwit.core import files


@pytest.fixture
def in_excel(monkeypatch):
    """The files in this set can be read, and neither written nor replaced, as on Windows."""
    held, open_, replace = set(), Path.open, Path.replace

    def refuse_if(is_held):
        if is_held:
            raise PermissionError(13, "Permission denied")

    def guarded_open(path, mode="r", *arguments, **options):
        refuse_if(path in held and "r" not in mode)
        return open_(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded_open)
    monkeypatch.setattr(Path, "replace", lambda a, b: refuse_if(b in held) or replace(a, b))
    return held


def test_a_log_that_is_open_in_excel_loses_no_row(in_excel, tmp_path):
    log = tmp_path / "progress.csv"
    files.append(log, "a\n1\n")
    in_excel.add(log)
    with pytest.warns(UserWarning, match=r"progress\.csv\.new") as warned:
        files.append(log, "2\n")
        assert files.latest(log).read_text() == "a\n1\n2\n"
        files.rewrite(log, b"a,b\n1,\n2,\n")
        files.append(log, "3,4\n")
    assert (len(warned), log.read_text()) == (1, "a\n1\n")
    in_excel.clear()
    files.append(log, "5,6\n")
    assert (log.read_text(), list(tmp_path.iterdir())) == ("a,b\n1,\n2,\n3,4\n5,6\n", [log])


def test_a_save_waits_for_a_reader_but_is_never_dropped_silently(in_excel, tmp_path, monkeypatch):
    in_excel.add(model := tmp_path / "model")
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    with pytest.raises(Error, match="Could not write"):
        files.write_whole(model, b"weights")
    monkeypatch.setattr("time.sleep", lambda _: in_excel.clear())
    files.write_whole(model, b"weights")
    assert model.read_bytes() == b"weights"
