"""A network is a job's Keras model, with its weights by name."""

import contextvars
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trainer import internals
from trainer.codec import Weights
from trainer.data.prepare import Prepared
from trainer.models import ensemble, new_series, window_sizes
from trainer.models.compiled import CompiledLoss
from trainer.models.layers import WIDEST, Dropout, ReplicaShare, replica_share
from trainer.models.outputs import Outputs, named, rescaled
from trainer.models.spec import Spec
from trainer.models.variables import Packed, Role, named_variables
from trainer.pipeline.datasets import tensor_specs
from trainer.pipeline.views import ScaledView
from trainer.tensorflow_import import tf


class Share(NamedTuple):
    """A Share tells one replica, in tensors, which part of a training step is its own."""

    step: Any
    replica: Any
    first_slot: Any  # in the global batch
    codes: list[Any]  # for each lazy embedding: the codes that this replica uses, in order


class Network:
    """A Network wraps a Keras model, so that every kind is trained, stored and run in the same way."""

    def __init__(self, model: Any, spec: Spec, own_loss: CompiledLoss | None = None) -> None:
        self.model, self.spec, self.own_loss = model, spec, own_loss
        self.job, self.preprocessing = spec.job, spec.preprocessing
        # A model that cannot take a whole batch at once has a function that cuts the batch into pieces.
        self.pieces = getattr(model, "pieces", None)
        self._variables = named_variables(model)
        self.trainable, self.state = Packed(self._with_role("trainable")), Packed(self._with_role("state"))
        layers, names = internals.layers_in(model), {id(each): name for name, each in self.trainable.variables.items()}
        self.lazy = {names[id(each.embeddings)]: each for each in layers if getattr(each, "lazy_input", None)}
        self.eager = Packed({name: each for name, each in self.trainable.variables.items() if name not in self.lazy})
        self._shared_seeds = {id(seed) for each in layers if isinstance(each, Dropout) for seed in each.variables}
        self.frozen = self._with_role("frozen", "source")
        self._stored = self._with_role("trainable", "state", "frozen")

    def _with_role(self, *roles: Role) -> dict[str, Any]:
        return {name: variable for name, (variable, role) in self._variables.items() if role in roles}

    def view(self, prepared: Prepared) -> ScaledView:
        """Return the view that this network's training batches are cut from."""
        view = ScaledView(replace(prepared, job=self.job), self.preprocessing, with_series=True)
        view.fields |= self.spec.fields
        return view

    def weights(self) -> Weights:
        """Return the weights by name, except those that are loaded unchanged from `model.source`."""
        return {name: np.asarray(each.numpy()) for name, each in self._stored.items()}

    def assign(self, weights: Weights) -> None:
        """Set the named weights, and leave the others as they are."""
        for name, value in weights.items():
            self._stored[name].assign(value)

    def mismatch(self, weights: Weights) -> str | None:
        """Return the reason why these weights do not fit this network, or None. Frozen weights may be absent."""
        for name, value in weights.items():
            if name not in self._stored:
                return f"the model no longer has the weight {name}"
            shape = tuple(self._stored[name].shape)
            if value.shape != shape:
                return f"the weight {name} had the shape {value.shape}, and now has {shape}"
        absent = [name for name in self._with_role("trainable", "state") if name not in weights]
        return f"the model has a new weight, {absent[0]}" if absent else None

    def upgraded(self, weights: Weights) -> Weights:
        """Return the weights by name, unpacking the two flat vectors that checkpoint format 1 held.

        Vectors of the wrong size are returned as they are, for `mismatch` to refuse.
        """
        vectors = {"trainable": self.trainable, "other": Packed(self._with_role("state", "frozen"))}
        if not set(weights) <= set(vectors) or any(each.size != vectors[name].size for name, each in weights.items()):
            return weights
        return {name: value for kind, flat in weights.items() for name, value in vectors[kind].unpack(flat).items()}

    def with_mean(self, weights: Weights) -> Weights:
        """Widen weights that were learnt without an output for the mean. The new output starts as the median."""
        width, levels, widened = self.spec.width, self.job.model.quantiles or (0.5,), dict(weights)
        if self.preprocessing.learns_mean:
            for name in weights.keys() & self._stored.keys():
                old, shape = weights[name], tuple(self._stored[name].shape)
                if shape and old.shape[-1] * width == shape[-1] * (width - 1):  # a layer that gives the outputs
                    steps = old.reshape(*old.shape[:-1], -1, width - 1)
                    widened[name] = steps[..., [*range(width - 1), levels.index(0.5)]].reshape(*old.shape[:-1], -1)
                elif len(shape) == 2 and old.shape == (shape[0] - 1, shape[1]):  # a layer that takes the outputs
                    widened[name] = np.pad(old, [(0, 1), (0, 0)])
        return widened

    def split_used(self, used: Any, codes: Sequence[Any]) -> list[Any]:
        """Split a step's flat weights into the `eager` ones, with any padding, and each lazy embedding's rows."""
        sizes = [each.shape[0] * WIDEST for each in codes]
        eager, *tables = tf.split(used, [used.shape[0] - sum(sizes), *sizes])
        return [eager, *(tf.reshape(each, [-1, WIDEST]) for each in tables)]

    def training_call(
        self, used: Any, state: Any, frozen: Sequence[Any], inputs: Mapping[str, Any], share: Share
    ) -> tuple[list[Outputs], Any, Any]:
        """Run the model on flat weights, and return each member's outputs, the new state and the model's penalties."""
        inputs, sizes = window_sizes.divided(self.preprocessing, inputs)
        eager, *tables = self.split_used(used, share.codes)
        eager = eager[: self.eager.size] if tables else eager
        trainable = dict(self.trainable.variables) | dict(
            zip(self.eager.variables, self.eager.split(eager), strict=True)
        )
        given, values = {"state": iter(self.state.split(state)), "frozen": iter(frozen)}, []
        others = [(each, role) for each, role in self._variables.values() if role != "trainable"]
        for index, (variable, role) in enumerate(others):
            if role == "seed":  # Keras' own layers would draw the same on every replica
                replica = 0 if id(variable) in self._shared_seeds else share.replica
                seed = tf.stack([share.step, replica * 65_537 + self.job.train.seed % (1 << 30)])
                values.append(tf.cast(tf.abs(tf.random.fold_in(seed, index) // 2), variable.dtype))
            else:
                values.append(next(given["state" if role == "state" else "frozen"]))
        rows = dict(zip(map(id, self.lazy.values()), zip(share.codes, tables, strict=True), strict=True))
        with_share = contextvars.copy_context()
        with_share.run(replica_share.set, ReplicaShare(share.first_slot, rows))
        outputs, values, penalties = with_share.run(
            self.model.stateless_call, list(trainable.values()), values, dict(inputs), training=True, return_losses=True
        )
        kept = [value for value, (_, role) in zip(values, others, strict=True) if role == "state"]
        state = tf.concat([tf.cast(tf.reshape(value, [-1]), tf.float32) for value in kept], 0) if kept else state
        members = [rescaled(named(self.spec, each), sizes) for each in ensemble.members_outputs(outputs, self.spec)]
        return members, state, sum((tf.cast(tf.reduce_sum(each), tf.float32) for each in penalties), tf.zeros(()))

    @cached_property
    def _traced(self) -> Any:
        """The traced model, which validation, forecasts and the export all share because tracing takes seconds."""

        def outputs(inputs: Mapping[str, Any]) -> Outputs:
            inputs, sizes = window_sizes.divided(self.preprocessing, inputs)
            return rescaled(named(self.spec, self.model(inputs, training=False)), sizes)

        return tf.function(outputs, autograph=False).get_concrete_function(tensor_specs(self.spec.fields))

    def outputs(self, inputs: Mapping[str, Any], new: Any = None) -> Outputs:
        """Return the outputs on the scaled target. `new` marks the examples of series that training never saw."""
        inputs = self.spec.last_steps(inputs)
        if new is not None and new_series.applies(self.spec):
            return new_series.outputs(self.spec, self._traced, inputs, new)
        return dict(self._traced(inputs))
