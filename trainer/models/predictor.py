"""A predictor is a finished model, from raw columns to real units. The same graph is weighed, scored and exported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from trainer.codec import Weights
from trainer.config import Job
from trainer.data.examples import INPUT_GROUPS, window_of
from trainer.features.inputs import given_fields
from trainer.models import availability, build
from trainer.models.bounds import Bounds
from trainer.models.changes import without_changes
from trainer.models.correction import Correction
from trainer.models.dependence import Dependence
from trainer.models.network import Network
from trainer.models.outputs import Outputs, blended, mean_under, rescaled
from trainer.models.scaling import Scaling
from trainer.pipeline.datasets import as_tensors, on_devices, tensor_specs
from trainer.pipeline.gather import Batch
from trainer.tensorflow_import import tf


@dataclass(frozen=True)
class Member:
    """A Member is one network of a blend. A job that names its kind has one member, with an empty scope."""

    scope: str  # the name under which its weights and checkpoints are stored
    network: Network
    weight: float = 1
    mean_weight: float = 1
    own_scaling: Scaling | None = None  # set only for the member that forecasts the series without a past

    def weight_of(self, output: str) -> float:
        """Return this member's weight in the blend of the named output. The mean has weights of its own."""
        return self.mean_weight if output == "mean" else self.weight


@dataclass(frozen=True)
class Predictor:
    """A Predictor blends its members' outputs, corrects the blend and keeps it within the bounds."""

    scaling: Scaling
    bounds: Bounds
    members: Sequence[Member]
    devices: Sequence[str | None] = (None,)
    correction: Correction = field(default_factory=Correction)
    threshold: float | None = None  # the least probability at which the second of two classes is predicted
    dependence: Dependence | None = None  # how the errors are correlated, for a forecast with quantiles
    is_traced: bool = True  # Tracing the graph takes longer than a few batches take without it.

    @property
    def job(self) -> Job:
        """The job that the model was built for."""
        return self.scaling.job

    @property
    def classes(self) -> list[str]:
        """The names of the classes in the order of their shares, or an empty list if the target is a number."""
        return self.scaling.preprocessing.classes

    @cached_property
    def function(self) -> Any:
        """The graph that takes the raw columns of `given_fields` by name and `holidays`, and returns the outputs.

        It is a concrete function, since an export would trace any other kind again.
        """
        specs = tensor_specs(given_fields(self.job)), tf.TensorSpec((), tf.bool)
        return tf.function(self._outputs, autograph=False).get_concrete_function(*specs)

    def __call__(self, columns: Batch, holidays: bool = True) -> Outputs:
        """Return the outputs for a batch of raw columns as arrays, with the work shared among the devices.

        With `holidays=False`, no step ahead is a holiday or lies near one. The past keeps its holidays.
        """
        function = self.function if self.is_traced else self._outputs
        fields, flag = given_fields(self.job), tf.constant(holidays)
        return on_devices(lambda share: function(as_tensors(share, fields), flag), columns, self.devices)

    def weights(self) -> Weights:
        """Return the members' weights, each under its scope."""
        return {
            f"{member.scope}/{name}".removeprefix("/"): values
            for member in self.members
            for name, values in member.network.weights().items()
        }

    def with_networks(self, networks: Mapping[str, Network]) -> "Predictor":
        """Return a predictor that has these networks, by scope, in place of its members' own."""
        members = [replace(each, network=networks.get(each.scope, each.network)) for each in self.members]
        return replace(self, members=members)

    def portable(self) -> "Predictor":
        """Return a predictor that runs on any CPU in float32: this one, if it does."""
        members = [replace(each, network=build.portable(each.network)) for each in self.members]
        return self if members == list(self.members) else replace(self, members=members)

    def _outputs(self, columns: Mapping[str, Any], holidays: Any) -> Outputs:
        job, columns = self.job, availability.with_unknown_past(self.job, columns)
        within_bounds = self.bounds.of(columns)
        counted = _counted(job, holidays)
        unchanged, moves = without_changes(job, self.scaling.preprocessing, columns)
        inputs, factors = self.scaling.inputs(unchanged, self.scaling.series(columns), counted)
        if moves is not None:
            factors = moves if factors is None else factors * moves
        members = [each for each in self.members if not each.own_scaling]
        outputs = blend(
            job,
            members,
            [within_bounds(_in_real_units(each.network, self.scaling, columns, inputs, factors)) for each in members],
        )
        outputs = self.bounds.widened(self.correction.apply(outputs, job.model.quantiles), columns)
        for member in self.members:
            if scaling := member.own_scaling:
                own = _in_real_units(member.network, scaling, columns, *scaling.inputs(columns, None, counted))
                is_new = tf.reshape(_known_steps(job, columns) == 0, [-1, 1, 1, 1])
                outputs = {name: tf.where(is_new, own[name], values) for name, values in outputs.items()}
        # A ReLU would turn a NaN into 0, and so into a likely answer.
        unusable = tf.reshape(_unusable(job, columns, inputs), [-1, 1, 1, 1])
        outputs = {name: tf.where(unusable, np.nan, values) for name, values in within_bounds(outputs).items()}
        if job.columns.available:  # Such a step is 0, even if too little is known of the past for the others.
            outputs = {
                name: tf.where(availability.unavailable(job, columns), 0.0, values) for name, values in outputs.items()
            }
        return outputs if job.classifies else outputs | {"bounds": within_bounds.ends}


def blend(job: Job, members: Sequence[Member], outputs: Sequence[Outputs]) -> Outputs:
    """Return the blend of these members' outputs, as tensors."""
    return {
        name: blended(
            name, [each[name] for each in outputs], [each.weight_of(name) for each in members], job.model.quantiles
        )
        for name in outputs[0]
    }


def _counted(job: Job, holidays: Any) -> Any:
    """Return 1 for each step of the time input at which holidays count, and 0 for the others."""
    window = window_of(job)
    is_past = np.arange(window.span) < window.past_steps
    return tf.cast(holidays | tf.constant(is_past), tf.float32)


def _in_real_units(
    network: Network, scaling: Scaling, columns: Mapping[str, Any], inputs: Mapping[str, Any], factors: Any
) -> Outputs:
    """Return a network's outputs in real units, times the special days' factors. A missing mean is estimated."""
    series, job = scaling.series(columns), scaling.job
    inputs = availability.without_long_closure(network.spec, inputs)
    outputs = scaling.real_units(network.outputs(inputs, scaling.is_new(series)), series)
    if job.gives_means and "mean" not in outputs:
        outputs["mean"] = mean_under(next(iter(outputs.values())), job.model.quantiles or [0.5])
    return rescaled(outputs, factors)


def _known_steps(job: Job, columns: Mapping[str, Any]) -> Any:
    known = [_has_value(columns[name])[:, : window_of(job).length] for name in job.history_columns]
    return tf.math.count_nonzero(tf.reduce_any(known, 0), 1)


def _has_value(column: Any) -> Any:
    if isinstance(column, tf.RaggedTensor):
        return tf.reshape(column.nested_row_lengths()[-1], (-1, column.shape[1])) > 0
    return column != "" if column.dtype == tf.string else ~tf.math.is_nan(column)


def _unusable(job: Job, columns: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    """Mark the examples that have a missing number or, under masks, too few known steps."""
    if job.masks:
        return _known_steps(job, columns) < window_of(job).min_length if job.history_columns else False
    packed = [tf.math.is_nan(inputs[group]) for group in INPUT_GROUPS if group in inputs and not job.takes_holes]
    return (
        tf.reduce_any([tf.reduce_any(each, list(range(1, each.shape.rank))) for each in packed], 0) if packed else False
    )
