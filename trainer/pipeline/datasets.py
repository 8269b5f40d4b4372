"""This module wraps a stream as a tf.data pipeline: one for a Python caller, and one that a strategy shards."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trainer import internals
from trainer.cluster.team import threaded
from trainer.data.examples import Reach
from trainer.features.inputs import Field
from trainer.pipeline.gather import Batch, joined, unnest, values_per_example
from trainer.pipeline.stream import Stream
from trainer.pipeline.views import REAL
from trainer.tensorflow_import import tf

_LENGTHS = "/lengths"
_CALL_VALUES = 1 << 21  # gathered in one call into Python
_FOREVER = 1 << 40
_without_autograph = tf.autograph.experimental.do_not_convert  # its rewriting is slow, and needless here


def flat_fields(fields: Mapping[str, Field]) -> dict[str, Any]:
    """Return the specs of a batch's dense tensors. A list is padded and has its lengths, so a batch can be cut."""
    specs = {}
    for name, field in fields.items():
        specs[name] = tf.TensorSpec((None, *field.full_shape), field.dtype)
        if field.is_list:
            specs[name + _LENGTHS] = tf.TensorSpec((None, *field.shape), "int32")
    return specs


def tensor_specs(fields: Mapping[str, Field]) -> dict[str, Any]:
    """Return the signature of a function that takes these fields, with lists as RaggedTensors."""
    return {
        name: (tf.RaggedTensorSpec if each.is_list else tf.TensorSpec)((None, *each.full_shape), each.dtype)
        for name, each in fields.items()
    }


def as_tensors(batch: Batch, fields: Mapping[str, Field]) -> dict[str, Any]:
    """Return these fields of a batch as tensors that fit `tensor_specs`."""
    return {
        name: ragged(*map(tf.constant, unnest(batch[name], each.dtype), (each.dtype, "int32")))
        if each.is_list
        else tf.constant(batch[name], each.dtype)
        for name, each in fields.items()
    }


def on_devices(function: Callable[[Batch], Mapping[str, Any]], batch: Batch, devices: Sequence[str | None]) -> Batch:
    """Return a function's outputs as arrays, with the batch shared among the devices. No share is empty."""
    count = len(next(iter(batch.values())))
    size = -(-count // len(devices))

    def share(index: int) -> Batch:
        with tf.device(devices[index] if len(devices) > 1 else None):
            outputs = function({name: each[index * size : (index + 1) * size] for name, each in batch.items()})
        return {name: np.asarray(each) for name, each in outputs.items()}

    return joined(list(threaded(share, range(-(-count // size)), len(devices))))


def flatten(batch: Batch, fields: Mapping[str, Field]) -> Batch:
    """Return the batch as the dense arrays of `flat_fields`, with each list padded by zeros."""
    flat = {}
    for name, field in fields.items():
        flat[name] = batch[name]
        if field.is_list:
            items, lengths = unnest(batch[name], field.dtype)
            present = np.arange(lengths.max(initial=1)) < lengths[..., None]
            flat[name], flat[name + _LENGTHS] = np.zeros(present.shape, field.dtype), lengths
            flat[name][present] = items
    return flat


def ragged(items: Any, lengths: Any) -> Any:
    """Return a RaggedTensor, [batch, None] or [batch, steps, None], from all the items and each list's length."""
    lists = tf.RaggedTensor.from_row_lengths(items, tf.cast(tf.reshape(lengths, [-1]), tf.int64), validate=False)
    return (
        tf.RaggedTensor.from_uniform_row_length(lists, lengths.shape[1], validate=False)
        if lengths.shape.rank == 2
        else lists
    )


def model_inputs(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return a network's inputs from a flat batch: without the target and internal fields, and with ragged lists."""
    inputs = {name: each for name, each in flat.items() if name != "target" and name[0] != "_" and _LENGTHS not in name}
    for name in inputs:
        if (lengths := flat.get(name + _LENGTHS)) is not None:
            present = tf.sequence_mask(lengths, tf.shape(flat[name])[-1])
            inputs[name] = ragged(tf.gather_nd(flat[name], tf.where(present)), lengths)
    return inputs


class _Source:
    """A source gathers many steps in one call into Python, and hands them to tf.data one element at a time."""

    def __init__(self, fields: Mapping[str, Field], element: int) -> None:
        self.fields, self.specs, self._element = fields, flat_fields(fields), element
        self.per_call = int(np.clip(_CALL_VALUES // (element * values_per_example(fields)), 1, 64))
        self.error: Exception | None = None  # TensorFlow keeps only the text of an error

    def gathered(self, calls: Any, take: Callable[..., Batch], *arguments: Any) -> Any:
        """Return a dataset with the flat batch that `take` gives for each element of `calls`."""

        def arrays(*values: Any) -> list[Any]:
            try:
                flat = flatten(take(*map(int, values)), self.fields)
            except Exception as error:
                self.error = error
                raise
            return [flat[name] for name in self.specs]

        def called(call: Any) -> Any:
            tensors = tf.numpy_function(arrays, [call, *arguments], [spec.dtype for spec in self.specs.values()])
            for tensor, spec in zip(tensors, self.specs.values(), strict=True):
                tensor.set_shape(spec.shape)
            return dict(zip(self.specs, tensors, strict=True))

        return calls.map(called).prefetch(2)

    def whole_elements(self, gathered: Any) -> Any:
        """Return a dataset of full-size slices of a gathered batch. A `map` would cost as much as the gathering."""

        def stacked(tensor: Any) -> Any:
            shape = tf.shape(tensor)
            count = shape[0] // self._element
            steps = tf.reshape(tensor[: count * self._element], tf.concat([[count, self._element], shape[1:]], 0))
            return tf.ensure_shape(steps, (None, self._element, *tensor.shape[1:]))

        return tf.data.Dataset.from_tensor_slices(tf.nest.map_structure(stacked, gathered))

    def elements(self, gathered: Any) -> Any:
        """Return the full-size slices of a gathered batch, and a shorter one if any examples are left."""
        count = tf.shape(tf.nest.flatten(gathered)[0], tf.int64)[0]
        left = count % self._element
        rest = tf.data.Dataset.from_tensors(tf.nest.map_structure(lambda each: each[count - left :], gathered))
        return self.whole_elements(gathered).concatenate(rest.take(left))


def _with_policy(dataset: Any, policy: str) -> Any:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy[policy.upper()]
    options.experimental_optimization.map_parallelization = False  # the calls take turns anyway
    options.experimental_optimization.inject_prefetch = False  # whole calls are prefetched
    options.autotune.enabled = False  # See `Sharded.distributed`.
    return dataset.with_options(options)


def _pair(flat: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    return model_inputs(flat), flat["target"]


@_without_autograph  # type: ignore[untyped-decorator]
def epochs(stream: Stream) -> Any:
    """Return a dataset of (inputs, target) batches without fillers. Each pass over it is the next epoch."""
    order, passes = stream.order, itertools.count()
    source = _Source(stream.view.fields, order.batch)

    def take(first: int, epoch: int) -> Batch:
        stop = min(first + source.per_call, order.steps)
        batch = stream.take(range(epoch * order.steps + first, epoch * order.steps + stop), range(order.batch))
        return {name: values[: order.examples - first * order.batch] for name, values in batch.items()}

    def one_pass(_: Any) -> Any:
        epoch = tf.numpy_function(lambda: np.int64(next(passes)), [], tf.int64)
        calls = source.gathered(tf.data.Dataset.range(0, order.steps, source.per_call), take, epoch)
        if any(field.is_list for field in stream.view.fields.values()):  # ragged only once they are cut
            return calls.flat_map(source.elements).map(_pair)
        return calls.flat_map(lambda flat: source.elements(_pair(flat)))

    dataset = tf.data.Dataset.range(1).flat_map(one_pass)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(order.steps))
    return _with_policy(dataset, "data")


class Sharded:
    """Sharded holds an endless dataset of the steps from `start` on, for a strategy to distribute.

    The strategy cuts each element in as many pieces as there are replicas. Under `hint` a worker keeps all the
    pieces, so its element holds its own slots of `workers` steps; under `data` it holds a whole global batch.
    """

    @_without_autograph  # type: ignore[untyped-decorator]
    def __init__(self, stream: Stream, start: int, workers: int, replicas: int, policy: str) -> None:
        self.per_replica = -(-stream.order.batch // replicas)
        element = self.per_replica * replicas
        fields = stream.view.fields | {REAL: Field(Reach(), "float32")}
        self._source = source = _Source(fields, element)
        shards = workers if policy == "hint" else 1
        steps, slots = source.per_call * shards, element // shards

        def take(first: int, shard: int) -> Batch:
            return stream.take(range(first, first + steps), range(shard * slots, (shard + 1) * slots))

        dataset = tf.data.Dataset.range(shards)
        if policy == "hint":
            dataset = dataset.shard(tf.data.experimental.SHARD_HINT, tf.data.experimental.SHARD_HINT)
        dataset = dataset.flat_map(
            lambda shard: source.gathered(tf.data.Dataset.range(start, _FOREVER, steps), take, shard)
        )
        # Told that it never ends, a strategy does not ask all workers at each step whether theirs has.
        endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
        self.dataset = _with_policy(dataset.flat_map(source.whole_elements).apply(endless), policy)

    def distributed(self, strategy: Any) -> Any:
        """Return an iterator that gives each of the strategy's replicas its share of every step.

        Nothing here needs tf.data's autotuning, and its thread can miss the signal to stop. Dropping the iterator then
        waits until the thread next wakes, for up to a minute.
        """
        untuned = tf.data.Options()
        untuned.autotune.enabled = False
        options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=4)
        with internals.options_for_device_datasets(untuned):
            return iter(strategy.experimental_distribute_dataset(self.dataset, options))

    @property
    def error(self) -> Exception | None:
        """Return the Python error that ended the dataset, if any, since TensorFlow keeps only its text."""
        return self._source.error
