"""A blend is the weighted mean of its members' outputs, with a band that is wider where they disagree."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any

from trainer.tensorflow_import import tf

# Only this share of the variance between members is added to the band, since their own bands hold the rest.
_DISAGREEMENT = 0.6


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
