"""These helpers write data for `init`, and load the job that it drafts."""

import numpy as np
import pandas as pd

from trainer.config import Job
from trainer.drafting import draft
from trainer.recipes.check import check


def panel(lengths, freq="D", end="2023-12-31", seed=0):
    """Generated series that end together."""
    times, draw = pd.date_range(end=end, periods=max(lengths), freq=freq), np.random.RandomState(seed)
    parts = [pd.DataFrame({"unique_id": f"s{at}", "ds": times[-length:]}) for at, length in enumerate(lengths)]
    rows = pd.concat(parts, ignore_index=True)
    return rows.assign(y=draw.gamma(5, size=len(rows)).round(2))


def drafted(folder, rows, *overrides):
    """The job, and the examples in its parts."""
    (folder / "data").mkdir(exist_ok=True)
    for name, table in (rows if isinstance(rows, dict) else {"all": rows}).items():
        table.to_csv(folder / f"data/{name}.csv", index=False)
    (folder / "job.yaml").write_text(draft([str(folder / "data")], overrides))
    job = Job.load(folder / "job.yaml")
    result = check(job)
    assert result["errors"] == [], result["errors"]
    return job, result["examples"]


def write(folder, header, rows, name="data.csv"):
    (folder / name).write_text("".join(f"{line}\n" for line in [*([header] if header else []), *rows]))
    return folder / name


def sales(times):
    sold = np.random.default_rng(0).integers(90, 110, len(times))
    return pd.concat([pd.DataFrame({"shop": shop, "date": times, "sales": sold}) for shop in "ab"])
