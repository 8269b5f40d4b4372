"""A model's outputs are held by name. Each has the axes [example, step, target, n]; a plain row has one step.

| Name | n | What it is |
| quantiles | One for each level | With `model.quantiles` |
| point | 1 | The one number that is predicted without them |
| mean | 1 | If the job `gives_means` |
| bounds | 2 | The lowest and the highest value that is possible; only of a finished model |
| logits, shares | One for each class | What a network gives for a category, and what is made of that |
"""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from trainer.data.examples import window_of
from trainer.models.spec import Spec
from trainer.tensorflow_import import tf

Outputs = dict[str, Any]  # tensors or arrays
# Only this share of the variance between members is added to the band, since their own bands hold the rest.
_DISAGREEMENT = 0.6


def named(spec: Spec, given: Any) -> Outputs:
    """Return a Keras model's output, of the shape `spec.output_shape`, as named outputs."""
    job = spec.job
    values = tf.reshape(tf.cast(given, tf.float32), (-1, window_of(job).horizon, len(job.columns.target), spec.width))
    if job.loss == "poisson":
        values = tf.maximum(values, 1e-4) if spec.kind.solved else tf.nn.softplus(values)
    main = "logits" if job.classifies else "quantiles" if job.model.quantiles else "point"
    return {main: values[..., :-1], "mean": values[..., -1:]} if spec.preprocessing.learns_mean else {main: values}


def mean_under(quantiles: Any, levels: Sequence[float]) -> Any:
    """Estimate the mean, [..., 1], from quantiles. Each quantile stands for the levels that are nearest to it."""
    shares = np.diff([0, *np.add(levels[:-1], levels[1:]) / 2, 1]).astype(np.float32)
    return tf.reduce_sum(quantiles * shares, -1, keepdims=True)


def rescaled(outputs: Outputs, gain: Any, offset: Any = None) -> Outputs:
    """Multiply numbers by `gain` and add `offset`, each [example or 1, 1, target]. Without a gain, change nothing."""
    if gain is None:
        return outputs
    added = 0.0 if offset is None else offset[..., None]
    return {name: values * gain[..., None] + added for name, values in outputs.items()}


def blended(name: str, outputs: Iterable[Any], weights: Iterable[float], levels: Sequence[float]) -> Any:
    """Return the blend of the members' outputs of this name. The weights add up to 1."""
    shares = [(float(weight), each) for weight, each in zip(weights, outputs, strict=True) if weight]
    mean = tf.add_n([weight * tf.convert_to_tensor(each) for weight, each in shares])
    if name != "quantiles" or len(shares) == 1:
        return mean

    def squared(values: Any) -> Any:
        return tf.square(tf.cast(values, tf.float64))

    place, scores = levels.index(0.5), [NormalDist().inv_cdf(level) for level in levels]
    median = mean[..., place, None]
    variance = tf.add_n([weight * squared(each[..., place, None] - median) for weight, each in shares])
    distance = tf.sqrt(squared(mean - median) + _DISAGREEMENT * squared(scores) * variance)
    return median + tf.sign(scores) * tf.cast(distance, tf.float32)
