"""This benchmark replays the last nights of five public sets, each first with a seeded fault and then as it was."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.harness import EXAMPLES, Figures, isolated

DAY = pd.Timedelta(days=1)
_PAST_DAYS, _HARMLESS = 800, 0.05


@dataclass(frozen=True)
class Replay:
    """A Replay is a public set, cut into a table of the target and a joined one of the inputs that are known ahead."""

    read: Callable[[Path], pd.DataFrame]
    series: list[str]
    time: str
    target: str
    inputs: list[str]
    days_ahead: int
    holidays: str
    settings: tuple[str, ...] = ()


def _rossmann(data: Path) -> pd.DataFrame:
    return pd.read_parquet(data / "fev/rossmann_1D.parquet").query("Store % 10 == 0")


def _rivers(data: Path) -> pd.DataFrame:
    return pd.concat(map(pd.read_csv, sorted((data / "camels_fr/basins").iterdir())))


def _csv(name: str) -> Callable[[Path], pd.DataFrame]:
    return lambda data: pd.read_csv(data / name / f"{name}.csv")


SETS = {
    "pasta": Replay(_csv("pasta"), ["item"], "date", "qty", ["promo"], 14, "IT"),
    "vic_elec": Replay(
        _csv("vic_elec"),
        [],
        "time",
        "load",
        ["temp"],
        1,
        "AU-VIC",
        ("window.horizon=24", "data.timezone=Australia/Melbourne"),
    ),
    "camels_fr": Replay(_rivers, ["basin_id"], "date", "Qmmd", ["Ptot", "Temp"], 7, ""),
    "online_retail_log": Replay(
        _csv("online_retail_log"), ["stock_code"], "time", "quantity", [], 7, "GB-ENG", ("window.step=1d",)
    ),
    "rossmann_1D": Replay(_rossmann, ["id"], "timestamp", "Sales", ["Open", "Promo", "SchoolHoliday"], 14, ""),
}
FAULTS = ("absent", "empty", "cut short", "doubled", "stale", "unit", "sign", "decimal mark", "ids", "swapped", "dates")


def _shifted(times: pd.Series, days: int) -> pd.Series:
    """Return these texts with their dates moved, and the rest of each as it is."""
    return (pd.to_datetime(times.str[:10]) + days * DAY).dt.strftime("%Y-%m-%d") + times.str[10:]


def _spoil(fault: str, replay: Replay, path: Path, before: pd.DataFrame, draw: np.random.Generator) -> None:
    """Change the newest file of a table. `before` has the rows of the one before it."""
    rows = pd.read_csv(path, dtype=dict.fromkeys([*replay.series, replay.time], str))
    name = str(draw.choice([each for each in rows if each not in (*replay.series, replay.time)]))
    other = str(draw.choice([each for each in rows if each != name and (each != replay.time or not replay.series)]))
    if fault == "absent":
        return path.unlink()
    if fault == "doubled":
        path = path.with_name(f"{path.stem} (1).csv")
    elif fault in ("empty", "cut short"):
        rows = rows[: int(len(rows) * draw.uniform(0.2, 0.7)) if fault == "cut short" else 0]
    elif fault == "stale":
        days = (pd.Timestamp(rows[replay.time].min()[:10]) - pd.Timestamp(before[replay.time].min()[:10])).days
        rows = before.assign(**{replay.time: _shifted(before[replay.time], days)})
    elif fault == "unit":
        is_heat = name.lower() == "temp"
        rows[name] = rows[name] * 1.8 + 32 if is_heat else rows[name] * draw.choice([0.001, 0.1, 10, 100, 1000])
    elif fault == "sign":
        rows[name] = -rows[name]
    elif fault == "ids":
        for key in replay.series:
            rows[key] = [rows[key].str.lower(), "0" + rows[key], "id-" + rows[key]][draw.integers(3)]
    elif fault == "swapped":
        rows[[name, other]] = rows[[other, name]].to_numpy()
    elif fault == "dates":
        rows[replay.time] = _shifted(rows[replay.time], int(draw.choice([-1, 1, 7])))
    rows.to_csv(path, index=False, decimal="," if fault == "decimal mark" else ".")
    return None


@contextmanager
def _timing(seconds: list[float]) -> Iterator[None]:
    """Add up the CPU time of the check within the block: of the newest rows, and of the revisions."""
    from trainer.runs.newest import Check
    from trainer.runs.night import Night
    from trainer.runs.revisions import Revisions

    def clocked(work: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            began = time.process_time()
            try:
                return work(*given)
            finally:
                seconds[0] += time.process_time() - began

        return call

    with (
        mock.patch.object(Check, "__init__", clocked(Check.__init__)),
        mock.patch.object(Night, "decide", clocked(Night.decide)),
        mock.patch.object(Revisions, "of", clocked(Revisions.of)),
    ):
        yield


class _Nights:
    """This delivers one set's files night by night, to a model that was trained before the first."""

    def __init__(self, folder: Path, replay: Replay, rows: pd.DataFrame, first: pd.Timestamp) -> None:
        import trainer
        from trainer.drafting import draft

        keys = [*replay.series, replay.time]
        self.folder, self._replay, self._days = folder, replay, pd.to_datetime(rows[replay.time].str[:10])
        self.tables = {"target": (rows[[*keys, replay.target]], 0)}
        self.tables |= {"inputs": (rows[keys + replay.inputs], replay.days_ahead)} if replay.inputs else {}
        for name, (table, ahead) in self.tables.items():
            (folder / name).mkdir(parents=True)
            table[self._days.between(first - _PAST_DAYS * DAY, first + (ahead - 1) * DAY)].to_csv(
                folder / name / "0.csv", index=False
            )
        settings = [f"columns.{key}={getattr(replay, key)}" for key in ("series", "time", "target")]
        settings += [f"window.horizon={replay.days_ahead}", "model.effort=quick", f"output={folder}/output"]
        settings += [f"data.join={folder}/inputs", f"columns.known_future={replay.inputs}"] if replay.inputs else []
        settings += [f"columns.holidays={replay.holidays}"] if replay.holidays else []
        (folder / "job.yaml").write_text(draft([str(folder / "target")], [*settings, *replay.settings]))
        self.job = trainer.Job.load(folder / "job.yaml")
        trainer.train(self.job)
        trainer.issue(self.job)

    def deliver(self, day: pd.Timestamp) -> dict[str, Path]:
        """Write the files of a night, and return them by table. A day on which the data has no rows gets none."""
        paths = {}
        for name, (table, ahead) in self.tables.items():
            if len(rows := table[self._days == day + ahead * DAY]):
                rows.to_csv(
                    paths.setdefault(name, self.folder / name / f"{day + ahead * DAY:%Y-%m-%d}.csv"), index=False
                )
        return paths

    def with_fault(self, fault: str, path: Path, draw: np.random.Generator) -> str | pd.DataFrame:
        """Spoil a file, and return `refused`, `named`, or else the forecast."""
        from trainer.cluster.team import Team
        from trainer.errors import InputError
        from trainer.recipes.issue_steps import in_service
        from trainer.recipes.predict import predict, prepare_for
        from trainer.runs.night import Night

        table, day = self.tables[path.parent.name][0], pd.Timestamp(path.stem)
        _spoil(fault, self._replay, path, table[self._days == self._days[self._days < day].max()], draw)
        # A file that is not there is named by its day, or by the last day that has come.
        names = [path.stem, "The data is stale"] if fault == "absent" else [f"{path.parent.name}/{path.stem}"]
        try:
            with in_service(self.job, Team()) as (trained, _):
                if any(each.refuses for each in Night(trained, prepare_for(trained, self.job), Team()).findings):
                    return "refused"
            said = " ".join(predict(self.job, str(self.folder / "spoilt.parquet"))["warnings"])
        except InputError:
            return "refused"
        finally:
            for each in path.parent.glob(f"{path.stem}*"):
                each.unlink()
        return "named" if any(name in said for name in names) else pd.read_parquet(self.folder / "spoilt.parquet")

    def moved(self, spoilt: pd.DataFrame, archived: str) -> float:
        """Return the largest share by which a series' forecast differs from the sound one, over their horizon."""
        target = self._replay.target
        ours, sound = (each.set_index(["series", "step"])[target] for each in (spoilt, pd.read_parquet(archived)))
        apart = ours.sub(sound, fill_value=0).abs().groupby("series").sum()
        return float((apart / sound.abs().groupby("series").sum().reindex(apart.index, fill_value=0)).max())


def _replay(folder: Path, name: str, data: Path, nights: int, skip: int) -> Figures:
    import trainer
    from trainer.errors import InputError
    from trainer.tensorflow_import import tf

    logging.disable(logging.WARNING)
    replay, draw = SETS[name], np.random.default_rng([len(name), skip])
    rows = replay.read(data).astype({replay.time: str})
    last = pd.Timestamp(rows[replay.time].max()[:10]) - (replay.days_ahead * bool(replay.inputs) + skip) * DAY
    days = pd.date_range(end=last, periods=nights)
    night = _Nights(folder, replay, rows, days[0])
    model = tf.saved_model.load(str(folder / "output/models/1"))
    tf.saved_model.load = lambda _: model  # Loading the same model again would take most of each night.
    real, faults, said, missed, checking, whole = Counter[str](), Counter[str](), [], [], [0.0], 0.0
    waited = 0.0  # how long ago the last forecast was stored, had the nights been a day apart
    mock.patch("trainer.runs.night.time", time=lambda: time.time() + waited).start()
    for day in days:
        waited += DAY.total_seconds()
        paths, outcome = night.deliver(day), None
        if "target" in paths:
            fault, table = str(draw.choice(FAULTS)), str(draw.choice(list(paths)))
            outcome = night.with_fault(fault, paths[table], draw)
            night.deliver(day)
        began = time.process_time()
        with _timing(checking):
            try:
                issued = trainer.issue(night.job)
                real["warned" if issued["warnings"] else "fit"] += 1
            except InputError:
                issued = trainer.issue(night.job, force=True)
                real["refused"] += 1
        whole += time.process_time() - began
        waited = waited if issued["outcome"] == "unchanged" else 0
        said += [f"{day:%Y-%m-%d}: {each.replace(str(folder), '')[:200]}" for each in issued["warnings"][:1]]
        if isinstance(outcome, pd.DataFrame):
            outcome = "missed" if night.moved(outcome, issued["archive"]) > _HARMLESS else "harmless"
            missed += [f"{day:%Y-%m-%d}: {fault} in the {table}"] if outcome == "missed" else []
        faults.update([outcome] if outcome else [])
    cost = {"check_cpu_seconds": checking[0] / nights, "night_cpu_seconds": whole / nights}
    return {"real": real, "faults": faults, "missed": missed, **cost, "said": said}


def measure(
    folder: Path, nights: int = 200, skip: int = 0, only: str = "", data: str = str(EXAMPLES / "data")
) -> Figures:
    """Count the real nights that are refused or warned of, and the faults that go out unsaid.

    With `skip`, the nights end so many days earlier, which is where thresholds are to be chosen.
    """
    if not os.path.isdir(data):
        return {"skipped": f"{data} is absent; name the public data with bad-nights:data=FOLDER"}
    sets = {name: isolated(_replay, folder / name, name, Path(data), nights, skip) for name in SETS if only in name}
    return sets | {
        "all": {key: sum((Counter(each[key]) for each in sets.values()), Counter[str]()) for key in ("real", "faults")}
    }
