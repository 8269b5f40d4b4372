"""This module extends the network's quantiles to any horizon and any levels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.models.pretrained.network import Transformer
from trainer.tensorflow_import import tf

PATHS = tuple(np.arange(1, 10) / 10)  # the levels that are fed back beyond the network's own horizon


def at_levels(values: Any, given: Sequence[float], wanted: Sequence[float]) -> Any:
    """Interpolate quantiles from the `given` levels to the `wanted` ones. Beyond the given ones they stay constant."""
    place = np.interp(wanted, given, np.arange(len(given)))
    low, high = (tf.gather(values, rounded(place).astype(np.int32), axis=-1) for rounded in (np.floor, np.ceil))
    return low + (high - low) * (place % 1)


def forecast(network: Transformer, past: Any, future: Any, targets: int) -> Any:
    """Return the quantiles, [example, target, step, level], for all the steps of `future`.

    Beyond its own horizon, the network is fed several of its own quantiles as a past and the results are pooled, as its
    authors do. No gradient flows through those later steps.
    """
    own, variates, steps = network.sizes.horizon, past.shape[1], future.shape[-1]
    if steps <= own:
        return network(past, future, targets)
    first, levels = network(past, future[..., :own], variates), network.sizes.levels
    network = replace(network, weights={name: tf.stop_gradient(each) for name, each in network.weights.items()})
    shares = np.outer(_shares(PATHS), _shares(levels)).ravel().astype(np.float32)

    def further(start: Any, paths: Any, last: Any, found: Any) -> Any:
        known = future[..., start - own : start]
        fed_back = tf.transpose(at_levels(last, levels, PATHS), [3, 0, 1, 2])
        paths = tf.concat([paths, tf.where(tf.math.is_nan(known), fed_back, known)], -1)[..., -network.sizes.context :]
        each = tf.map_fn(
            lambda path: network(
                tf.ensure_shape(path, [None, variates, None]), future[..., start : start + own], variates
            ),
            paths,
            parallel_iterations=1,
        )
        pooled = tf.reshape(tf.transpose(each, [1, 2, 3, 0, 4]), [-1, len(shares)])
        last = tf.reshape(_weighted_quantiles(pooled, shares, levels), [tf.shape(past)[0], variates, -1, len(levels)])
        return start + own, paths, last, tf.concat([found, last[:, :targets]], 2)

    begun = (own, tf.stack([past] * len(PATHS)), tf.stop_gradient(first), tf.stop_gradient(first[:, :targets, :0]))
    shapes = (tf.TensorShape([]), *[tf.TensorShape([None] * 4)] * 3)
    rest = tf.while_loop(lambda start, *_: start < steps, further, begun, shapes)[-1]
    return tf.concat([first[:, :targets], tf.stop_gradient(rest)], 2)


def both_ways(network: Transformer, past: Any, future: Any, targets: int) -> Any:
    """Return the mean of the forecast and of that of the negated targets, negated again. It takes twice as long."""
    signs, levels = np.where(np.arange(past.shape[1]) < targets, -1, 1)[:, None], network.sizes.levels
    negated = forecast(network, past * signs, future, targets)
    return (forecast(network, past, future, targets) - at_levels(negated, levels, [1 - each for each in levels])) / 2


def _shares(levels: Sequence[float]) -> Array:
    """Return the probability that each level stands for, which reaches half way to each neighbouring level."""
    edges = np.array([0, *levels, 1])
    widths: Array = edges[2:] - edges[:-2]
    return np.asarray(widths / widths.sum())


def _weighted_quantiles(samples: Any, shares: Array, levels: Sequence[float]) -> Any:
    """Return the quantiles, [row, level], of samples, [row, sample], that are weighted by `shares`."""
    order = tf.argsort(samples)
    values, reached = tf.gather(samples, order, batch_dims=1), tf.cumsum(tf.gather(shares, order), -1)
    wanted = tf.tile(tf.constant([levels], tf.float32), [tf.shape(samples)[0], 1])
    above = tf.searchsorted(reached, wanted, side="right")
    (start, low), (end, high) = (
        [tf.gather(each, tf.clip_by_value(place, 0, len(shares) - 1), batch_dims=1) for each in (reached, values)]
        for place in (above - 1, above)
    )
    return low + (high - low) * tf.math.divide_no_nan(wanted - start, end - start)
