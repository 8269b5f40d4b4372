"""What many tests need: a job on disk, the command as a user runs it, and the public data."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from trainer import Job

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"
COMMAND = (sys.executable, "-m", "trainer")
NO_SPLIT = {"validation": 0, "test": 0}


def needs_data(name):
    return pytest.mark.skipif(not (DATA / name).exists(), reason=f"the public data set {name} is not in {DATA}")


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_job(folder, files=None, **sections):
    """Writes `files` (name: text) under `folder`, and a job.yaml that reads those in data/. Returns the job."""
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    settings = {"name": "test", "output": "output"} | sections
    settings["data"] = {"files": "data"} | sections.get("data", {})
    (folder / "job.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    return Job.load(folder / "job.yaml")


def shardfit(*arguments, status=0, timeout=300, **options):
    """Runs the command, and checks its exit status and that it shows no traceback."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def log_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def losses(summary):
    return [epoch[key] for epoch in summary["history"] for key in ("train_loss", "validation_loss")]


def assert_close(found, expected, tolerance):
    """Compares float32 results on the scale of their data. One near 0 carries the rounding of the larger ones."""
    if isinstance(found, pd.DataFrame) and isinstance(expected, pd.DataFrame):
        numbers = list(expected.select_dtypes("floating"))
        assert list(found) == list(expected)
        pd.testing.assert_frame_equal(found.drop(columns=numbers), expected.drop(columns=numbers))
        for name in numbers:
            assert_close(found[name], expected[name], tolerance)
        return
    expected = np.asarray(expected, float)
    usual = np.abs(expected[np.isfinite(expected)]).mean() if np.isfinite(expected).any() else 0
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=tolerance, atol=tolerance * usual)
