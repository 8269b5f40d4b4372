"""This module computes one forward pass of Chronos-2 (Ansari et al. 2025) from its weights.

A token is a patch of one variate. A patch with nothing known affects no other, so it is never computed: the
tokens that exist lie in one [token, width] matrix, and only attention arranges them by variate or by time.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.models.past import moments
from trainer.models.pretrained.architecture import Architecture
from trainer.tensorflow_import import tf

_CONSTANT_SPREAD = 1e-5  # stands in for a spread of 0


@dataclass(frozen=True)
class _Groups:
    """_Groups say which tokens attend to each other, as row numbers in a [token * head, head width] matrix."""

    rows: Any  # [group, head, member]; any row for an absent member
    bias: Any  # [group, 1, 1, member], which hides the absent ones
    back: Any  # [token, head]: its place in `rows`, flattened

    @classmethod
    def of(cls, tokens: Any, heads: int) -> "_Groups":
        """Build the groups from `tokens`, [group, member], which holds each token's number once and -1 elsewhere."""
        present, head, members = tokens >= 0, tf.range(heads), tf.shape(tokens)[1]
        places = tf.cast(tf.where(present), tf.int32)
        places = tf.gather(places, tf.math.invert_permutation(tf.gather_nd(tokens, places)))
        return cls(
            rows=tf.maximum(tokens, 0)[:, None] * heads + head[:, None],
            bias=tf.where(present, 0.0, -1e30)[:, None, None],
            back=(places[:, :1] * heads + head) * members + places[:, 1:],
        )


def _moments(past: Any) -> tuple[Any, Any]:
    """Return the mean and the spread of each variate's known steps. Float64 lets a constant one be told exactly."""
    count, mean, squares = moments(tf.cast(past, tf.float64))
    spread = tf.sqrt(squares / tf.maximum(count, 1))
    spread = tf.where(spread > 0, tf.cast(spread, tf.float32), _CONSTANT_SPREAD)
    return tf.cast(mean, tf.float32), tf.where(count > 0, spread, 1)


def leading_unknown(past: Any) -> Any:
    """Count each example's steps before the first known value. `past` is [example, variate, step]."""
    steps = tf.shape(past)[-1]
    return tf.reduce_min(tf.where(tf.reduce_all(tf.math.is_nan(past), 1), steps, tf.range(steps)), -1)


@dataclass(frozen=True)
class Transformer:
    """A Transformer is the Chronos-2 network as a function of a past and a known future."""

    sizes: Architecture
    weights: Mapping[str, Any]  # see `tensors`; products are computed in the dtype of the matrices

    def __call__(self, past: Any, future: Any, outputs: int) -> Any:
        """Return the quantiles, [example, output, step, level], of the first `outputs` variates over `future`.

        `past` and `future` are [example, variate, step], with NaN for what is not known.
        """
        sizes, variates, steps = self.sizes, past.shape[1], tf.shape(future)[-1]
        past = past[..., -sizes.context :]
        past = past[..., tf.reduce_min(leading_unknown(past)) :]
        mean, spread = _moments(past)
        patches, present, positions = self._patches(*(tf.asinh((each - mean) / spread) for each in (past, future)))

        places = tf.where(present)
        position = tf.gather(positions, places[:, 2])
        hidden = self._residual("input_patch_embedding", tf.gather_nd(patches, places))
        hidden = tf.where(position[:, None] == 0, self.weights["shared.weight"][1], hidden)
        numbers = tf.reshape(tf.cumsum(tf.cast(tf.reshape(present, [-1]), tf.int32)), tf.shape(present))
        hidden = self._blocks(hidden, tf.where(present, numbers - 1, -1), position, positions[-1])

        hidden = tf.reshape(hidden, [-1, variates, positions[-1], sizes.d_model])[:, :outputs]
        hidden = self._norm("encoder.final_layer_norm", tf.reshape(hidden, [-1, sizes.d_model]))
        values, levels = self._residual("output_patch_embedding", hidden), len(sizes.levels)
        values = tf.transpose(tf.reshape(values, [-1, levels, sizes.patch]), [0, 2, 1])
        values = tf.reshape(values, [-1, outputs, positions[-1] * sizes.patch, levels])[:, :, :steps]
        return tf.sinh(values) * spread[:, :outputs, :, None] + mean[:, :outputs, :, None]

    def _patches(self, past: Any, future: Any) -> tuple[Any, Any, Any]:
        """Return the patches, a mask of those that need computing, and their positions.

        The patches are [example, variate, patch, 3 * size], and hold times, values and masks. Position 0 is the learnt
        token that separates past and future.
        """
        size, scale = self.sizes.patch, self.sizes.chronos_config.time_encoding_scale or self.sizes.context
        before, after = (-(-tf.shape(each)[-1] // size) for each in (past, future))
        past = tf.pad(past, [[0, 0], [0, 0], [-tf.shape(past)[-1] % size, size]], constant_values=np.nan)
        future = tf.pad(future, [[0, 0], [0, 0], [0, -tf.shape(future)[-1] % size]], constant_values=np.nan)
        positions = tf.range(-before, after + 1)
        values = tf.reshape(tf.concat([past, future], -1), [-1, past.shape[1], tf.size(positions), size])
        known = ~tf.math.is_nan(values)
        times = tf.where(positions > 0, positions - 1, positions)[:, None] * size + tf.range(size)
        times = tf.broadcast_to(tf.cast(times, tf.float32) / scale, tf.shape(values))
        patches = tf.concat([times, tf.where(known, values, 0), tf.cast(known, tf.float32)], -1)
        return patches, tf.reduce_any(known, -1) | (positions >= 0), positions

    def _blocks(self, hidden: Any, tokens: Any, position: Any, ahead: Any) -> Any:
        """Run the encoder's blocks, and return the last `ahead` tokens of each variate.

        `tokens` is [example, variate, patch], and holds each patch's row in `hidden`, or -1.
        """
        over_time, over_variates = self._groups(tokens)
        rotation = self._rotation(position)
        for block in range(self.sizes.num_layers):
            name = f"encoder.block.{block}.layer"
            keys = queries = (self._norm(f"{name}.0.layer_norm", hidden), over_time, rotation)
            if block == self.sizes.num_layers - 1:  # nothing reads what the last block makes of the past
                future = tokens[..., -ahead:]
                kept = tf.reshape(future, [-1])
                over_time, over_variates = self._groups(tf.reshape(tf.range(tf.size(kept)), tf.shape(future)))
                hidden = tf.gather(hidden, kept)
                queries = (tf.gather(keys[0], kept), over_time, self._rotation(tf.gather(position, kept)))
            hidden += self._attention(f"{name}.0.self_attention", queries, keys)
            normed = self._norm(f"{name}.1.layer_norm", hidden)
            if f"{name}.1.self_attention.vo.weight" in self.weights:
                hidden += self._dense(f"{name}.1.self_attention.vo", normed)
            else:
                hidden += self._attention(f"{name}.1.self_attention", *[(normed, over_variates, None)] * 2)
            inner = self._dense(f"{name}.2.mlp.wi", self._norm(f"{name}.2.layer_norm", hidden), relu=True)
            hidden += self._dense(f"{name}.2.mlp.wo", inner)
        return hidden

    def _groups(self, tokens: Any) -> tuple[_Groups, _Groups]:
        """Group the tokens in two ways: by variate, to attend over time, and by time, to attend over variates."""
        by_variate, by_time = (
            _Groups.of(tf.reshape(each, [-1, tf.shape(each)[-1]]), self.sizes.num_heads)
            for each in (tokens, tf.transpose(tokens, [0, 2, 1]))
        )
        return by_variate, by_time

    def _rotation(self, position: Any) -> Any:
        """Return the cosines and signed sines of the rotary positions, each [token * head, 2, half a head]."""
        width = self.sizes.d_kv
        angles = tf.cast(position, tf.float32)[:, None] * self.sizes.rope_theta ** (-np.arange(0, width, 2) / width)
        cos, sin = tf.cos(angles), tf.sin(angles)
        return [
            tf.reshape(tf.tile(tf.concat(halves, -1), [1, self.sizes.num_heads]), [-1, 2, width // 2])
            for halves in ([cos, cos], [-sin, sin])
        ]

    def _attention(self, name: str, queries: tuple[Any, _Groups, Any], keys: tuple[Any, _Groups, Any]) -> Any:
        """Return unscaled attention. `queries` and `keys` each hold tokens, their groups and any rotation."""
        width = self.sizes.d_kv

        def heads(matrix: str, inputs: Any, groups: _Groups, rotation: Any) -> Any:
            values = self._dense(f"{name}.{matrix}", inputs)
            if rotation:
                values = tf.reshape(values, [-1, 2, width // 2])
                values = values * rotation[0] + tf.reverse(values, [1]) * rotation[1]
            return tf.gather(tf.reshape(values, [-1, width]), groups.rows)

        scores = tf.matmul(heads("q", *queries), heads("k", *keys), transpose_b=True) + keys[1].bias
        mixed = tf.matmul(tf.nn.softmax(scores), heads("v", keys[0], keys[1], None))
        mixed = tf.gather(tf.reshape(mixed, [-1, width]), queries[1].back)
        return self._dense(f"{name}.o", tf.reshape(mixed, [-1, self.sizes.num_heads * width]))

    def _residual(self, name: str, inputs: Any) -> Any:
        inner = self._dense(f"{name}.hidden_layer", inputs, relu=True)
        return self._dense(f"{name}.output_layer", inner) + self._dense(f"{name}.residual_layer", inputs)

    def _norm(self, name: str, inputs: Any) -> Any:
        size = tf.reduce_mean(tf.square(inputs), -1, keepdims=True) + self.sizes.layer_norm_epsilon
        return inputs * tf.math.rsqrt(size) * self.weights[f"{name}.weight"]

    def _dense(self, name: str, inputs: Any, relu: bool = False) -> Any:
        """Apply a dense layer and any adapter. The result is float32, unless a ReLU's output feeds the next layer."""
        matrix = self.weights[f"{name}.weight"]
        inputs = tf.cast(inputs, matrix.dtype)
        outputs = tf.matmul(inputs, matrix, transpose_b=True)
        if (bias := self.weights.get(f"{name}.bias")) is not None:
            outputs = tf.nn.bias_add(outputs, tf.cast(bias, matrix.dtype))
        if (down := self.weights.get(f"{name}.down")) is not None:
            outputs += tf.matmul(
                tf.matmul(inputs, down, transpose_b=True), self.weights[f"{name}.up"], transpose_b=True
            )
        return tf.nn.relu(outputs) if relu else tf.cast(outputs, tf.float32)
