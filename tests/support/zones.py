"""This is a job whose times are those of a zone."""

import pandas as pd

from tests.support import NO_SPLIT, write_job

COLUMNS = {"time": "t", "target": "y", "features": "y"}
BERLIN = "Europe/Berlin"


def job_of(folder, rows, parquet=False, **sections):
    rows = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame({"t": rows, "y": range(len(rows))})
    (folder / "data").mkdir(parents=True, exist_ok=True)
    if parquet:
        rows.to_parquet(folder / "data/rows.parquet")
    else:
        rows.to_csv(folder / "data/rows.csv", index=False)
    return write_job(folder, **{"columns": COLUMNS, "window": {"length": 2}, "split": NO_SPLIT} | sections)
