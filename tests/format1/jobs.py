"""The generated data, jobs and models of the pinned tests. What is stored rests on them, so they cannot change."""

import json
import tarfile
from pathlib import Path

import numpy as np
import yaml

HERE = Path(__file__).parent
PLACE = "/tmp/shardfit-format1"  # where the stored folders were made

_COLUMNS = {"series": "site", "time": "day", "target": "flow"}
_TRAIN = {"epochs": 3, "batch_size": 32, "learning_rate": 0.02, "checkpoint_steps": 4}
_WINDOWS = {"split": {"validation": "15d", "test": "15d"}, "train": _TRAIN}
_ROWS = {"columns": {"target": "flow", "features": ["rain", "heat"]}, "train": _TRAIN}

STORED = {
    "lstm": _WINDOWS
    | {
        "columns": _COLUMNS | {"features": ["rain", "heat"], "static": "site"},
        "window": {"length": 5, "lead": 0},
        "model": {"kind": "lstm", "units": 4, "dropout": 0.1},
    },
    "forecaster": _WINDOWS
    | {
        "columns": _COLUMNS | {"features": "flow", "known_future": "rain", "calendar": "weekday"},
        "window": {"length": 7, "horizon": 2},
        "scaling": {"per_series": True},
        "model": {"kind": "forecaster", "units": 4, "members": 2, "quantiles": [0.1, 0.9]},
    },
    "frozen": _ROWS | {"model": {"kind": "tests.format1.models:frozen"}, "train": _TRAIN | {"weight_decay": 0.5}},
}
CURVES = STORED | {
    "mlp": _ROWS
    | {
        "columns": {"target": "state", "features": ["rain", "heat", "site"]}
        | {"types": {"state": "category", "site": "category"}},
        "model": {"kind": "mlp", "units": 4},
    },
    "frozen": _ROWS | {"model": {"kind": "tests.format1.models:frozen", "normalise": False}},
    "weight_decay": _ROWS
    | {"model": {"kind": "tests.format1.models:frozen", "normalise": False}, "train": _TRAIN | {"weight_decay": 2}},
    "regulariser": _ROWS | {"model": {"kind": "tests.format1.models:regularised"}},
    "bfloat16": _ROWS
    | {"model": {"kind": "tests.format1.models:rounding"}, "train": _TRAIN | {"precision": "mixed_bfloat16"}},
}


def write_days(folder, first, end):
    draw, lines = np.random.RandomState(first), ["site,day,rain,heat,flow,state"]
    for size, site in enumerate("ABC", 1):
        for day in np.datetime64("2020-01-01") + np.arange(first, end):
            rain, heat = draw.gamma(2), draw.normal(10, 3)
            flow = size + 2 * rain - heat / 10 + draw.normal(0, 0.1)
            lines.append(f"{site},{day},{rain:.2f},{heat:.1f},{flow:.2f},{'high' if flow > 5 else 'low'}")
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / f"data/{first:03d}.csv").write_text("\n".join(lines) + "\n")


def write(folder, settings):
    write_days(folder, 0, 100)
    job = {"name": "pinned", "data": {"files": "data"}, "output": "output"} | settings
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


def expected():
    return json.loads((HERE / "expected.json").read_text())


def unpack(name, folder):
    with tarfile.open(HERE / "stored.tar.xz") as archive:
        archive.extractall(folder, [each for each in archive if each.name.split("/")[0] == name], filter="data")
    return folder / name
