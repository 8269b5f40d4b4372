"""A forecast past the end of a calendar says so, and no library's warning is shown."""

import warnings

import numpy as np
import pytest

import trainer
from tests.support import write_job
from trainer.config.holidays import holiday_caveat, holiday_dates


@pytest.mark.parametrize(("name", "known", "unknown"), [("LK", 2026, 2060), ("IN", 2030, 2090), ("DE-BY", 2100, 2101)])
def test_a_calendar_ends(name, known, unknown):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert holiday_dates(name, range(1899, 2101))
        times = np.array([f"{known}-12-31", f"{unknown}-01-01"], "datetime64[us]").astype(np.int64)
        assert holiday_caveat([name], times[:1]) == ""
        assert f"{name} are not all known for {unknown}" in holiday_caveat([name], times)


@pytest.mark.slow
def test_a_forecast_that_passes_the_end_warns_once(tmp_path, caplog):
    days = np.arange("2099-10-01", "2100-01-01", dtype="datetime64[D]")
    columns = {"time": "day", "target": "y", "features": "y", "holidays": ["JP", "DE"]}
    sections = {"columns": columns, "window": {"length": 3, "horizon": 2}, "model": {"kind": "mlp", "units": 2}}
    for end, count in ((-2, 0), (None, 1)):
        text = "day,y\n" + "".join(f"{day},{index % 7}\n" for index, day in enumerate(days[:end]))
        job = write_job(tmp_path, {"data/a.csv": text}, **sections, train={"epochs": 1})
        if end:
            trainer.train(job)
        trainer.predict(job)
        assert caplog.text.count("The holidays of JP are not all known for 2100") == count
