"""A series that has plainly stopped has ended, and one that is often silent has not."""

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.forecasts.origins import chooser

DAYS = pd.date_range("2024-01-01", periods=400)


def forecast_series(folder, days_by_name, plans=()):
    tables = [pd.DataFrame({"id": name, "t": DAYS[days], "y": 100.0}) for name, days in days_by_name.items()]
    tables += [pd.DataFrame({"id": [name], "t": DAYS[-1] + pd.Timedelta(days=1)}) for name in plans]
    columns = {"series": "id", "time": "t", "target": "y", "features": "y", "known_future": ["deal"] * bool(plans)}
    files = {"data/a.csv": pd.concat(tables).assign(deal=1).to_csv(index=False)}
    job = write_job(folder, files, columns=columns, window={"length": 90, "min_length": 1}, split=NO_SPLIT)
    prepared = prepare(job)
    choosing = chooser(prepared, None)
    chosen = [frame.series[choosing.choose(frame)] for frame in map(prepared.frame, choosing.blocks)]
    return set(prepared.series.ids.take(np.concatenate(chosen)).to_pylist()), choosing.coverage()


@pytest.mark.parametrize("partition_rows", [layout.PARTITION_ROWS, 200])
def test_only_a_silence_far_longer_than_its_own_pauses_ends_a_series(tmp_path, monkeypatch, partition_rows):
    monkeypatch.setattr(layout, "PARTITION_ROWS", partition_rows)
    live = {
        "open": np.arange(400),
        "late": np.arange(390),
        "rare": np.r_[0:50:10, 100:340:45, 332],
        "seasonal": np.r_[:20, 320:333],
        "new": np.arange(330, 333),
    }
    found, coverage = forecast_series(tmp_path, live | {"closed": np.arange(333), "weekly": np.arange(0, 333, 7)})
    assert found == set(live)
    assert coverage.count("ended") == 2
    assert "2 series ('closed'; 'weekly'): ended" in coverage.messages()[0]


def test_a_series_with_a_plan_is_expected_back(tmp_path):
    days = {"open": np.arange(400), "closed": np.arange(333), "rebuilt": np.arange(333)}
    assert forecast_series(tmp_path, days, plans=["open", "rebuilt"])[0] == {"open", "rebuilt"}
