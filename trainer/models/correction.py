"""A model's last step corrects the faults that validation found in its outputs, such as a band that is too narrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.codec import Array
from trainer.models.outputs import Outputs
from trainer.tensorflow_import import tf

_NEAR = 0.35


@dataclass(frozen=True)
class Correction:
    """A Correction holds the adjustments to a model's outputs. `learning/calibration.py` fits them."""

    widths: Array | None = None  # [step, level]: the factor on each quantile's distance from the median
    counts: Array | None = None  # [target]: whether its median and upper quantiles are moved to whole numbers
    mean_factors: Array | None = None  # [target]
    sharpness: float = 1  # the factor on the logarithms of the class shares
    class_offsets: Array | None = None  # [class]: what is then added to the logarithms

    def apply(self, outputs: Outputs, levels: Sequence[float]) -> Outputs:
        """Return the corrected outputs, as tensors."""
        outputs = {name: tf.convert_to_tensor(each) for name, each in outputs.items()}
        if self.widths is not None:
            median = outputs["quantiles"][..., levels.index(0.5), None]
            outputs["quantiles"] = tf.sort(median + (outputs["quantiles"] - median) * self.widths[:, None])
        if self.counts is not None:
            outputs["quantiles"] = tf.where(
                self.counts[:, None], _as_counts(outputs["quantiles"], levels), outputs["quantiles"]
            )
        if self.mean_factors is not None:
            outputs["mean"] *= self.mean_factors[:, None]
        if self.class_offsets is not None:
            logs = tf.math.log(outputs["shares"] + 1e-30)
            outputs["shares"] = tf.nn.softmax(self.sharpness * logs + self.class_offsets)
        return outputs


def _as_counts(quantiles: Any, levels: Sequence[float]) -> Any:
    """Move the median and the quantiles above it to a nearby whole number, since a count's quantiles are whole.

    Values in between move in proportion, so that rounding noise cannot change a forecast by a whole unit. The lower
    quantiles are only kept from passing the median: with a whole number at both ends, a band would cover far too much.
    """
    whole, place = tf.round(quantiles), levels.index(0.5)
    moved = whole + tf.sign(quantiles - whole) * tf.nn.relu(tf.abs(quantiles - whole) - _NEAR) / (1 - 2 * _NEAR)
    return tf.concat([tf.minimum(quantiles[..., :place], moved[..., place, None]), moved[..., place:]], -1)
