"""A view turns a block's rows into the arrays that batches are cut from: scaled for a network, or raw."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import Job
from trainer.config.times import MILLION
from trainer.data.examples import Group, Reach, reach_of
from trainer.data.frame import Frame
from trainer.data.partition.pieces import TARGET, VALUE
from trainer.data.prepare import Prepared
from trainer.features.effects import ordinary
from trainer.features.inputs import Field, input_fields, numbers_of, raw_fields, target_field
from trainer.features.preprocessing import Preprocessing, list_scaler

# A model's input never begins with an underscore.
SERIES, WEIGHT, BASELINE = "_series", "_weight", "_baseline"
REAL = "_real"  # 0 for an example that only fills a batch
KEEP = "keep:"  # before the name of a column of `columns.keep`


class View(Protocol):
    """A View names the fields of a batch, and makes their arrays from a frame."""

    fields: dict[str, Field]

    def arrays(self, frame: Frame) -> dict[str, Array]:
        """Return an array for each field, with an entry for each row of the frame."""


def _as_objects(like: pa.Array, items: Array) -> Array:
    """Return the items as an array of arrays, cut into lists of the same lengths as those in `like`."""
    offsets = like.offsets.to_numpy()
    return np.asarray(pa.ListArray.from_arrays(offsets - offsets[0], items).to_numpy(zero_copy_only=False))


def _weight_field(job: Job) -> dict[str, Field]:
    return {WEIGHT: Field(reach_of(job, "target"), "float32")} if job.columns.weight else {}


class ScaledView:
    """A ScaledView gives a network's inputs and target: scaled numbers, coded categories and calendar inputs."""

    def __init__(self, prepared: Prepared, preprocessing: Preprocessing, with_series: bool = False) -> None:
        self._prepared, self._job, self._preprocessing = prepared, prepared.job, preprocessing
        self.fields = input_fields(self._job) | {"target": target_field(self._job)}
        if with_series:
            self.fields |= {SERIES: Field(Reach(), "int32")} | _weight_field(self._job)
        self._affine = {
            name: [each.astype(np.float32) for each in preprocessing.affine_for(name, prepared)]
            for name in preprocessing.scalers
        }

    def arrays(self, frame: Frame) -> dict[str, Array]:
        """Return each field's scaled or coded values, with an entry for each row of the frame."""
        arrays = {name: self._array(frame, field) for name, field in self.fields.items() if field.group}
        arrays |= {SERIES: frame.series} if SERIES in self.fields else {}
        return arrays | ({WEIGHT: self._prepared.weights(frame)} if WEIGHT in self.fields else {})

    def _array(self, frame: Frame, field: Field) -> Array:
        name, group = field.column, field.group
        assert group
        if name is None:
            return self._packed(frame, group, field)
        if group == "target":
            return self._preprocessing.class_codes(frame.target(name))
        column = frame.column(name)
        if not field.is_list:
            return self._preprocessing.codes(name, column)
        if field.dtype == "int32":
            return _as_objects(column, self._preprocessing.codes(name, column.flatten()))
        items = column.flatten().to_numpy()[:, None]
        return _as_objects(column, self._scaled(items, list_scaler(name), frame)[:, 0])

    def _packed(self, frame: Frame, group: Group, field: Field) -> Array:
        names, read = numbers_of(self._job, group), frame.target if group == "target" else frame.column
        packed = np.empty((field.width or 0, len(frame)), np.float32)  # a row for each column, to scale at speed
        for index, name in enumerate(names):
            packed[index] = self._ordinary(read(name).to_numpy(), name, group, frame)
        if names:
            packed[: len(names)] = self._scaled(packed[: len(names)].T, group, frame).T
        if len(names) < len(packed):
            packed[len(names) :] = self._preprocessing.calendar(self._job.columns, frame["time"] // MILLION).T
        return packed.T

    def _ordinary(self, values: Array, name: str, group: Group, frame: Frame) -> Array:
        """Return a target without the effects of special days. No network learns the days on which series differ."""
        effects = self._preprocessing.effects
        if name not in effects.targets:
            return values
        seconds = frame["time"] // MILLION
        values = ordinary(values, effects.factors(name, seconds), self._job.masks or group == "target")
        return np.where(effects.differs(name, seconds) < 0, values, np.nan) if group == "target" else values

    def _scaled(self, values: Array, name: str, frame: Frame) -> Array:
        center, scale = (each[frame.series] if each.ndim == 2 else each for each in self._affine[name])
        return np.asarray(self._preprocessing.scalers[name].apply(values, center, scale, clip=name != "target"))


class RawView:
    """A RawView gives each column unscaled, under its name after VALUE or TARGET, and each row's series and time."""

    def __init__(self, prepared: Prepared, inputs: bool = True, targets: bool = True) -> None:
        self._prepared, job = prepared, prepared.job
        self.fields = {SERIES: Field(Reach(), "int32"), "time": Field(Reach(), "int64")}
        self.fields["file"] = Field(Reach(), "uint64")
        if not job.window:
            self.fields["line"] = Field(Reach(), "int64")
        if inputs:
            self.fields |= {VALUE + name: field for name, field in raw_fields(job).items()}
        if targets:
            self.fields |= {TARGET + name: field for name, field in raw_fields(job, ("target",)).items()}
            self.fields["target_time"] = Field(reach_of(job, "target"), "int64")
            self.fields |= _weight_field(job)
            if job.columns.baseline:
                self.fields[BASELINE] = Field(reach_of(job, "target"), "any", column=job.columns.baseline)
        self.fields |= {KEEP + name: Field(Reach(), "any", column=name) for name in job.columns.keep}

    def arrays(self, frame: Frame) -> dict[str, Array]:
        """Return each field's raw values, with an entry for each row of the frame."""
        arrays: dict[str, Any] = {SERIES: frame.series}
        for name, field in self.fields.items():
            if field.column:
                column = frame.target(field.column) if field.group == "target" else frame.column(field.column)
                arrays[name] = column.to_numpy(zero_copy_only=False)
            elif name == WEIGHT:
                arrays[name] = self._prepared.weights(frame)
            elif name != SERIES:
                arrays[name] = frame[name.removeprefix("target_")]
        return arrays


class Both:
    """Both is a view with the fields of two views."""

    def __init__(self, first: View, second: View) -> None:
        self._views, self.fields = (first, second), first.fields | second.fields

    def arrays(self, frame: Frame) -> dict[str, Array]:
        """Return the arrays of both views. Where they share a name, the second view's counts."""
        return self._views[0].arrays(frame) | self._views[1].arrays(frame)
