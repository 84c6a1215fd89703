"""What a run folder holds, less the times, for comparing runs."""

import csv

from afterwit.core import files


def weights(path):
    arrays, _ = files.load_arrays(path / "model.safetensors", "model")
    return {name: values.tobytes() for name, values in arrays.items()}


def progress(path):
    rows = csv.DictReader((path / "progress.csv").read_text().splitlines())
    return [{key: v for key, v in row.items() if key != "total/seconds"} for row in rows]


def episodes(path):
    rows = csv.DictReader((path / "0.monitor.csv").read_text().splitlines()[1:])
    return [(float(row["r"]), int(row["l"])) for row in rows]


def logged(path):
    return progress(path), episodes(path), (path / "log.txt").read_text().count("total/steps")
