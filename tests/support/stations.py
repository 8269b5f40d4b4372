"""Generated daily data of a few stations, and small jobs that learn it in a second."""

import shutil

import numpy as np
import pandas as pd
import yaml

import trainer
from trainer import Job, storage
from trainer.runs import registry

FIRST_DAY = pd.Timestamp("2024-01-01")
GOOD = {"epochs": 3, "batch_size": 32, "learning_rate": 0.02}
BAD = {"epochs": 1, "batch_size": 256, "learning_rate": 1e-9}  # stays as it was initialised


def day(number):
    return (FIRST_DAY + pd.Timedelta(days=number)).strftime("%Y-%m-%d")


def rows(first, stop, stations="ABC"):
    """The days from `first` to before `stop`. A row is the same whichever days are asked for."""
    tables = []
    for index, station in enumerate(stations):
        rain, heat, noise = np.random.default_rng([ord(station[0]), index]).normal(size=(3, 1200)).round(3)
        flow = (10 + 3 * rain + 2 * np.roll(rain, 1) - heat + 0.1 * noise).round(3)
        table = {"station": station, "date": [day(n) for n in range(first, stop)]}
        table |= {name: values[first:stop] for name, values in (("rain", rain), ("heat", heat), ("flow", flow))}
        tables.append(pd.DataFrame(table))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(state=np.where(table.flow > 10, "high", "low"))


def deliver(place, name, table):
    storage.write(storage.join(str(place), "data", name), table.to_csv(index=False).encode())


def settings(place, **changes):
    """A section in `changes` is merged into the job's own, or with None taken out."""
    job = {
        "name": "stations",
        "data": {"files": storage.join(str(place), "data")},
        "columns": {"series": "station", "time": "date", "target": "flow", "features": ["rain", "heat"]},
        "window": {"length": 3, "lead": 0},
        "split": {"validation": "10d", "test": "10d"},
        "model": {"kind": "mlp", "units": 16, "layers": 1},
        "train": GOOD,
        "output": storage.join(str(place), "output"),
    }
    for section, change in changes.items():
        job[section] = None if change is None else job.get(section, {}) | change
    return job


def job_at(place, **changes):
    return Job.model_validate(settings(place, **changes))


def job_file(folder, place, **changes):
    (folder / "job.yaml").write_text(yaml.safe_dump(settings(place, **changes)))
    return folder / "job.yaml"


def train(place, run_id, **changes):
    return trainer.train(job_at(place, **changes), run_id=run_id)


def in_service(place):
    current = registry.current(storage.join(str(place), "output"))
    return current and (current.version, current.run_id)


class Snapshot:
    """A folder with trained runs that several tests start from. It keeps its path, which its runs have stored."""

    def __init__(self, folder):
        self._folder, self._copy = folder, folder.with_name(folder.name + "-output")
        self._files = set((folder / "data").iterdir())
        shutil.copytree(folder / "output", self._copy)

    def restored(self):
        """Without the runs and the data files that were added since."""
        shutil.rmtree(self._folder / "output")
        shutil.copytree(self._copy, self._folder / "output")
        for file in set((self._folder / "data").iterdir()) - self._files:
            file.unlink()
        return self._folder
