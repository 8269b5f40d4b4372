"""`check` and `preview`: what they tell a person about the data."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, shardfit, write_job
from trainer.commands.check import text
from trainer.recipes.check import check
from trainer.recipes.preview import preview

CSV = """site,day,rain,wind,flow
a,2020-01-01,0.1,N,1
a,2020-01-02,8.7,,2
a,2020-01-03,0,S,3
a,2020-01-04,NA,N,4
a,2020-01-05,2,N,5
a,2020-01-07,1,S,7
"""
COLUMNS = {"series": "site", "time": "day", "target": "flow", "features": ["rain", "wind"]}


@pytest.fixture
def job(tmp_path):
    columns = COLUMNS | {"types": {"wind": "category"}}
    return write_job(tmp_path, {"data/a.csv": CSV}, columns=columns, window={"length": 2}, split=NO_SPLIT)


def test_check_accounts_for_the_data_without_tensorflow(job, tmp_path):
    done = shardfit("check", tmp_path / "job.yaml", "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "pyarrow" in done.stderr and "tensorflow" not in done.stderr
    result = json.loads(done.stdout)
    assert (result["files"], result["rows"], result["series"], result["examples"]["train"]) == (1, 6, 1, 2)
    assert result["dropped"] == {"missing": 1, "gap": 1, "split": 0}
    rain = {"role": "features", "type": "number", "missing_share": 1 / 6, "min": 0, "max": 8.7}
    assert result["columns"]["rain"] == rain
    assert result["columns"]["wind"]["categories"] == 2


def test_the_text_shows_columns_losses_and_their_remedy(job):
    lines = [" ".join(line.split()) for line in text(check(job)).splitlines()]
    assert lines[0] == "6 rows in 1 file and 1 series, with a step of 1d"
    assert {"rain features number 0 to 8.7 16.7%", "wind features category 2 values 16.7%", "2 train"} <= set(lines)
    assert {"1 examples that would use a missing value", "1 windows that would cross a gap in time"} <= set(lines)
    assert lines[-1].startswith("Warning: 50% of the windows are lost.") and "{rain: 24}" in lines[-1]


def test_an_empty_part_is_an_error_after_the_account(job, tmp_path):
    done = shardfit("check", tmp_path / "job.yaml", "--set", "window.length=9", status=2)
    assert "6 rows" in done.stdout and "shorten window.length" in done.stderr


@pytest.mark.parametrize(
    ("columns", "window", "warned"),
    [
        ({"target": "flow", "features": ["noise", "litres"], "series": "site"}, {"length": 2, "lead": 0}, ["litres"]),
        ({"target": "flow", "features": ["noise", "litres"], "series": "site"}, {"length": 2}, []),
        ({"target": "flow", "known_future": "litres", "series": "site"}, {"length": 2}, ["litres"]),
        ({"target": "flow", "features": ["noise", "negative"]}, None, ["negative"]),
        ({"target": "wet", "features": ["noise", "flag"], "types": {"wet": "category"}}, None, ["flag"]),
        (
            {"target": "wet", "features": ["site", "word", "id"]}
            | {"types": dict.fromkeys(["wet", "site", "word", "id"], "category")},
            None,
            ["word"],
        ),
    ],
)
def test_an_input_that_all_but_equals_the_target_is_named(tmp_path, columns, window, warned):
    flow, noise = np.random.default_rng(0).random((2, 200))
    frame = pd.DataFrame({"site": np.repeat(["a", "b"], 100), "flow": flow, "noise": noise, "negative": -flow})
    frame["litres"] = flow * np.repeat([10, 4000], 100)
    frame = frame.assign(wet=flow > 0.5, flag=(flow > 0.5) * 1, word=np.where(flow > 0.5, "yes", "no"), id=range(200))
    job = write_job(tmp_path, {"data/a.csv": frame.to_csv(index=False)}, columns=columns, window=window)
    assert [warning.split("'")[1] for warning in check(job)["warnings"]] == warned


def test_preview_prints_raw_examples(job, tmp_path):
    lines = shardfit("preview", tmp_path / "job.yaml", "--limit", 1).stdout.splitlines()
    inputs = {"rain": [0.1, 8.7], "wind": ["N", None]}
    assert list(map(json.loads, lines)) == [
        {"series": "a", "time": "2020-01-02", "inputs": inputs, "target": {"flow": [3]}}
    ]


def test_preview_scaled_shows_what_the_model_gets(job):
    rain, flow = np.array([0.1, 8.7, 0, 2, 1]), np.array([1, 2, 3, 4, 5, 7])
    _, second = preview(job, limit=0, scaled=True)
    np.testing.assert_allclose(second["inputs"]["rain"], (rain[1:3] - rain.mean()) / rain.std(), rtol=1e-5)
    np.testing.assert_allclose(second["target"]["flow"], (4 - flow.mean()) / flow.std(), rtol=1e-5)
    assert second["inputs"]["wind"] == [1, 3]


def test_results_are_printed_in_utf8_under_any_locale(tmp_path):
    write_job(tmp_path, {"data/a.csv": "zoné,y\n1,2\n"}, columns={"target": "y", "features": "zoné"}, split=NO_SPLIT)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert '"zoné"' in shardfit("preview", tmp_path / "job.yaml", env=ascii_only, encoding="utf-8").stdout
