"""`demo` generates river-like data, and writes a job for it."""

import io
import os
import re
import shlex
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv

from trainer import storage
from trainer.errors import InputError

_BASINS, _DAYS = 12, 2191
JOB = """\
# Daily flow from rain and temperature, in generated basins.
name: demo
data:
  files: rivers/*.csv
  static: basins.csv
columns:
  series: basin
  time: date
  target: flow
  features: [rain, temperature]
  static: [soil_mm, drain_days]
window: {length: 60, lead: 0}
split: {validation: 1y, test: 1y}
model: {kind: lstm, units: 32}
train: {epochs: 8, batch_size: 128, learning_rate: 0.01, loss: nse}
output: output
"""
CPU_LOSSES = (0.065027, 0.017442, 0.01253, 0.008215, 0.006549, 0.005795, 0.005205, 0.004795)  # of training, by epoch


def _write(url: str, columns: dict[str, object]) -> None:
    file = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns), file)
    storage.swap(url, file.getvalue(), None)  # workers that share the folder all try, and a user's edits stay


def _write_job(folder: str) -> str:
    """Write the job file, unless the generated data would mix with someone's own, and return its path."""
    job = storage.join(folder, "job.yaml")
    # The job is written first and read last, so another worker's data is never taken for someone else's.
    has_data = storage.list_under(storage.join(folder, "rivers")) or storage.stat(storage.join(folder, "basins.csv"))
    stored = storage.read_versioned(job)
    is_demo = stored and re.search(rb"(?m)^name: demo\b|in generated basins", stored[0])
    if (stored or has_data) and not is_demo:
        raise InputError(f"{folder} already holds a job.yaml, rivers or basins.csv of its own. Name another folder.")
    storage.swap(job, JOB.encode(), None)
    return job


def write_demo(folder: str) -> str:
    """Write the generated data and its job file, and return the job file's path.

    In each basin, rain fills a soil that loses water by evaporation, and spills into a store that drains as the flow.
    """
    job = _write_job(folder)
    random = np.random.RandomState(0)
    soil_size, drain = random.uniform(20, 70, _BASINS).round(), random.uniform(2, 9, _BASINS).round(1)
    season = np.cos(2 * np.pi * np.arange(_DAYS) / 365.25)[:, None]
    temperature = (11 - 8 * season + random.normal(0, 3, (_DAYS, _BASINS))).round(1)
    rain = (random.gamma(0.8, 8, (_DAYS, _BASINS)) * (random.rand(_DAYS, _BASINS) < 0.42 + 0.1 * season)).round(1)
    soil, store, flow = soil_size / 2, np.zeros(_BASINS), np.empty((_DAYS, _BASINS))
    for day in range(_DAYS):
        spill = rain[day] * (soil / soil_size) ** 2
        evaporation = 0.2 * np.maximum(temperature[day], 0) * soil / soil_size
        soil = np.clip(soil + rain[day] - spill - evaporation, 0, soil_size)
        flow[day] = (store + spill) / drain
        store += spill - flow[day]
    flow = (flow * random.lognormal(0, 0.05, flow.shape)).round(3)
    gauge_down = np.repeat(random.rand(_DAYS // 7, _BASINS) < 0.01, 7, axis=0)

    names = [f"R{number:02d}" for number in range(1, _BASINS + 1)]
    _write(storage.join(folder, "basins.csv"), {"basin": names, "soil_mm": soil_size, "drain_days": drain})
    for index, name in enumerate(names):
        rows: dict[str, object] = {"basin": [name] * _DAYS, "date": np.datetime64("2015-01-01") + np.arange(_DAYS)}
        rows |= {"rain": rain[:, index], "temperature": temperature[:, index]}
        rows["flow"] = pa.array(flow[:, index], mask=gauge_down[:, index])
        _write(storage.join(folder, "rivers", f"{name}.csv"), rows)
    return job


def next_steps(folder: str) -> str:
    """Return the commands to try after the demo."""
    job = shlex.quote(os.path.join(folder, "job.yaml"))
    beside_python = os.path.join(os.path.dirname(sys.executable), "shardfit")
    program = "shardfit" if shutil.which("shardfit") else shlex.quote(beside_python)
    commands = [f"check {job}", f"preview {job} --limit 1", f"predict {job} --part test --to flow.csv"]
    commands += [f"train {job} --set model.units=64", "init 'YOUR_DATA/*.csv' > job.yaml"]
    return "\nThe data was generated. Try next:\n" + "\n".join(f"  {program} {command}" for command in commands)
