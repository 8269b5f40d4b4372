"""This module fits a run's scalers and vocabularies on the training part. They are stored with the run."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import limits, storage
from trainer.codec import Array
from trainer.config import Job
from trainer.data.examples import GROUPS, Group, columns_of
from trainer.data.moments import Moments
from trainer.data.prepare import Prepared
from trainer.errors import InputError
from trainer.features import sizes, sklearn_scalers
from trainer.features.calendar import CalendarInputs
from trainer.features.effects import Effects, learning
from trainer.features.inputs import numbers_of
from trainer.features.scaler import Scaler
from trainer.features.season import season_of, seasons_of
from trainer.features.series_scales import TypicalSeries, for_series
from trainer.monitoring import log

UNSEEN, MISSING, FIRST_CATEGORY = 0, 1, 2  # codes of an input category
UNSEEN_CLASS, UNKNOWN_CLASS = -1, -2  # codes of a target that training never saw, and of a missing one
PER_SERIES: tuple[Group, ...] = ("features", "known_future", "target")


def list_scaler(name: str) -> str:
    """Return the key in `Preprocessing.scalers` for a column that holds lists of numbers."""
    return f"list:{name}"


@dataclass(frozen=True)
class Preprocessing:
    """Preprocessing holds all that is learnt from the training part to turn raw columns into a model's inputs."""

    scalers: dict[str, Scaler]  # by group, and one for each list of numbers
    vocabularies: dict[str, list[str]]  # of the input categories, most frequent first
    classes: list[str]
    series: pa.RecordBatch  # under scaling.per_series: `key` (sorted), `series`, `trained`, centres and scales
    season: int = 1  # in steps
    effects: Effects = field(default_factory=Effects)
    typical: dict[str, TypicalSeries] = field(default_factory=dict)  # by group, under scaling.per_series
    # The columns that the network divides by their size in each window, each with the size of a usual series.
    by_window: dict[str, float] = field(default_factory=dict)
    usual_steps: int = 0  # the length of a usual series in the training part
    learns_mean: bool = False  # whether the networks have an output for the mean
    long_seasons: Sequence[int] = ()  # seasons longer than `season` that fit in a window, such as a week of hours

    @property
    def calendar(self) -> CalendarInputs:
        """What makes the calendar inputs from times."""
        return self.effects.calendar

    @cached_property
    def applied(self) -> dict[str, Scaler]:
        """The scalers as they are applied to a model's inputs: they leave the columns of `by_window` as they are."""
        kept = {name: np.isin(each.columns, list(self.by_window)) for name, each in self.scalers.items()}
        return {
            name: replace(each, center=np.where(kept[name], 0, each.center), scale=np.where(kept[name], 1, each.scale))
            for name, each in self.scalers.items()
        }

    @cached_property
    def _value_sets(self) -> dict[str, pa.Array]:
        return {name: pa.array(values, pa.string()) for name, values in self.vocabularies.items()}

    def codes(self, name: str, column: pa.Array) -> Array:
        """Return the code of each value of an input category, with UNSEEN for a new one and MISSING for a null."""
        codes = pc.index_in(column, self._value_sets[name]).fill_null(UNSEEN - FIRST_CATEGORY).to_numpy()
        return np.where(column.is_null().to_numpy(zero_copy_only=False), np.int32(MISSING), codes + FIRST_CATEGORY)

    def class_codes(self, column: pa.Array) -> Array:
        """Return the index of each class, with UNSEEN_CLASS for a new one and UNKNOWN_CLASS for a null."""
        codes = pc.index_in(column, pa.array(self.classes, pa.string())).fill_null(UNSEEN_CLASS).to_numpy()
        return np.where(column.is_null().to_numpy(zero_copy_only=False), np.int32(UNKNOWN_CLASS), codes)

    def affine(self, group: str, keys: Array | None = None) -> tuple[Array, Array]:
        """Return a group's centres and scales: [column], or [series, column] for `keys` if each has its own.

        A series that training never saw takes the overall ones.
        """
        scaler = self.applied[group]
        if keys is None or f"{group}.center" not in self.series.schema.names:
            return scaler.center, scaler.scale
        known = self.series["key"].to_numpy()
        rows = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        seen = (known[rows] == keys)[:, None]
        center, scale = (
            self.series[f"{group}.{each}"].flatten().to_numpy().reshape(len(known), -1) for each in ("center", "scale")
        )
        return np.where(seen, center[rows], scaler.center), np.where(seen, scale[rows], scaler.scale)

    def affine_for(self, group: str, prepared: Prepared) -> tuple[Array, Array]:
        """Return `affine` for the series of this data, which are read only if each has a scale of its own."""
        return self.affine(group, prepared.series.keys if f"{group}.center" in self.series.schema.names else None)

    def is_new(self, keys: Array) -> Array:
        """Mark the series for which training saw no target. Without `scaling.per_series`, no series is marked."""
        if "target" not in self.typical:
            return np.zeros(len(keys), bool)
        return np.asarray(~np.isin(keys, self.series["key"].filter(self.series["trained"]).to_numpy()))

    def to_json(self) -> dict[str, Any]:
        """Return all fields as JSON values, except `series`, which can be large and is stored separately."""
        scalers = {name: scaler.to_json() for name, scaler in self.scalers.items()}
        of_time = {"season": self.season, "usual_steps": self.usual_steps} | asdict(self.effects)
        sizes: dict[str, object] = {
            "typical": {group: asdict(each) for group, each in self.typical.items()},
            "by_window": self.by_window,
        }
        sizes |= {"learns_mean": self.learns_mean, "long_seasons": self.long_seasons}
        return {"scalers": scalers, "vocabularies": self.vocabularies, "classes": self.classes} | of_time | sizes

    @classmethod
    def from_json(cls, stored: dict[str, Any], series: pa.RecordBatch) -> "Preprocessing":
        """Restore what `to_json` gave. A field that an earlier release did not store gets a default."""
        scalers = {name: Scaler.from_json(scaler) for name, scaler in stored["scalers"].items()}
        effects = Effects.from_json(stored)
        typical = {group: TypicalSeries(**each) for group, each in stored.get("typical", {}).items()}
        learnt = stored["vocabularies"], stored["classes"], series, stored.get("season", 1), effects, typical
        steps = int(scalers["target"].count.max()) // max(len(series), 1) if "target" in scalers else 0  # of format 2
        later = stored.get("by_window", {}), stored.get("usual_steps", steps), stored.get("learns_mean", False)
        return cls(scalers, *learnt, *later, stored.get("long_seasons", ()))


def fit(prepared: Prepared, for_own_model: bool = False) -> Preprocessing:
    """Fit the preprocessing on the training part. A user's own model gets no scaling by window, and no effects."""
    job, statistics = prepared.job, prepared.statistics
    scalers: dict[str, Scaler] = {}
    typical: dict[str, TypicalSeries] = {}
    own = prepared.series if job.scaling.per_series else prepared.of_shards([]).series
    series = {"key": pa.array(own.keys), "series": own.ids}
    for group in GROUPS:
        names = numbers_of(job, group)
        method = "mean" if group == "target" and job.loss == "poisson" else job.scaling.method
        for name in columns_of(job, group):
            if job.columns.type_of(name) == "number_list":
                moments = Moments(statistics.moments[group, name].table[None])
                scalers[list_scaler(name)] = Scaler.fitted((name,), job.scaling.log, method, moments)
        if group in job.scaling.load:
            scalers[group] = _loaded(job, group, names)
        elif names:
            moments = Moments(np.stack([statistics.moments[group, name].table for name in names]))
            scalers[group] = Scaler.fitted(names, job.scaling.log, method, moments)
        if names and job.scaling.per_series and group in PER_SERIES:
            moments = Moments(np.stack([statistics.series_moments[group, name].table for name in names], 1))
            typical[group] = TypicalSeries.of(scalers[group], moments)
            affine = for_series(job, scalers[group], typical[group], moments)
            for each, values in zip(("center", "scale"), affine, strict=True):
                series[f"{group}.{each}"] = pa.FixedSizeListArray.from_arrays(values.ravel(), len(names))
            if group == "target":
                series["trained"] = pa.array(moments.count.any(1))
    vocabularies = {}
    for name in set(statistics.categories) & set(job.columns.inputs):
        counts = statistics.categories[name].filter(pc.field("train") > 0)
        commonest = counts.sort_by([("train", "descending"), ("value", "ascending")])[: job.columns.max_categories]
        vocabularies[name] = commonest["value"].to_pylist()
    classes = _classes(job.columns.target[0], statistics.categories[job.columns.target[0]]) if job.classifies else []
    if job.threshold is not None and len(classes) != 2:
        raise InputError(f"model.threshold decides between two classes, and the target has {len(classes)}; remove it.")
    is_own = for_own_model or job.kind.own
    season, effects = season_of(job, prepared.step), learning.learn(prepared, for_own_model)
    by_window, learns_mean = {} if is_own else sizes.by_window(prepared), job.gives_means and not is_own
    learnt = dict(sorted(vocabularies.items())), classes, pa.record_batch(series), season, effects, typical
    steps = 0 if classes else sizes.usual_steps(prepared)
    long_seasons = [each for each in seasons_of(job, prepared.step) if season < each < steps]
    return Preprocessing(scalers, *learnt, by_window, steps, learns_mean, long_seasons)


def _loaded(job: Job, group: Group, names: tuple[str, ...]) -> Scaler:
    url = job.scaling.load[group]
    try:
        data = storage.read(url)
    except storage.NotFoundError:
        raise InputError(f"scaling.load.{group}: there is no file {url}.") from None
    return sklearn_scalers.load(io.BytesIO(data), f"scaling.load.{group} ({url})", names, job.scaling.log)


def _classes(name: str, counts: pa.Table) -> list[str]:
    classes: list[str] = sorted(counts.filter(pc.field("train") > 0)["value"].to_pylist())
    if len(classes) == 1:
        raise InputError(f"The target {name!r} is always {classes[0]!r} in the training part; it needs two classes.")
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"The target {name!r} has {len(classes):,} classes, and the limit is {limits.CLASSES:,}. "
            "If it is a number, take it out of columns.types."
        )
    unseen = counts.filter(pc.field("train") == 0)
    for part in ("validation", "test"):
        if rows := unseen[part].to_numpy().sum():
            names = sorted(unseen.filter(pc.field(part) > 0)["value"].to_pylist())[:5]
            message = (
                f"{rows:,} {part} rows have a {name!r} that the training part lacks: {names}, against {classes[:5]}."
            )
            if 2 * rows > counts[part].to_numpy().sum():
                raise InputError(f"{message} If these are other spellings, map them with columns.recode.")
            log.warning(f"{message} They count as wrongly predicted.")
    return classes
