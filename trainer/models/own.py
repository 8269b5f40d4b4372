"""This module loads a user's own model, which the job names as `package.module:function`."""

import functools
import importlib
import math
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from trainer.cluster import signals
from trainer.errors import InputError
from trainer.models import compiled
from trainer.models.compiled import CompiledLoss
from trainer.models.encoding import unmasked
from trainer.models.spec import Spec
from trainer.monitoring import log
from trainer.pipeline.datasets import ragged
from trainer.tensorflow_import import keras, tf

_PROBES = 256


def build(spec: Spec) -> Any:
    """Return the user's model, wrapped to take all of a batch's inputs and to give `spec.output_shape` in float32."""
    kind = spec.job.kind.name
    function = _imported(kind)
    try:
        model = function(spec)
        if not isinstance(model, keras.Model):
            raise TypeError(f"it returned a {type(model).__name__}, not a keras.Model")
        outputs = model(_arguments(model, spec))
    except Exception as error:
        signals.check()  # An interruption is no fault of the model's.
        shapes = {name: each.shape for name, each in spec.inputs.items()}
        raise InputError(
            f"model.kind: {kind} failed{_place(error, kind)}: {error!r}. "
            f"spec.inputs are {shapes}, and spec.output_shape is {spec.output_shape}."
        ) from None
    shape, size = getattr(outputs, "shape", None), math.prod(spec.output_shape)
    # One number may stand for two classes.
    sizes = (size, size // 2) if len(spec.preprocessing.classes) == 2 else (size,)
    if shape is None or None in shape[1:] or math.prod(shape[1:]) not in sizes:
        raise InputError(
            f"model.kind: {kind} gives {'several outputs' if shape is None else shape[1:]} for an example, "
            f"and the job needs one output of spec.output_shape, {spec.output_shape}."
        )
    gives_shares = spec.job.classifies and _gives_shares(spec, keras.Model(spec.inputs, outputs))
    if gives_shares or math.prod(shape[1:]) < size:
        outputs = _logits(keras.layers.Reshape((*spec.output_shape[:-1], -1), dtype="float32")(outputs), gives_shares)
    whole = keras.Model(spec.inputs, keras.layers.Reshape(spec.output_shape, dtype="float32")(outputs))
    if getattr(model, "loss", None) is not None:
        whole.own_loss = CompiledLoss.of(spec, model.loss, tuple(shape[1:]), gives_shares)
        _say_once(f"model.kind: {kind} is trained by the loss that it was compiled with, {whole.own_loss.name}.")
    if getattr(model, "optimizer", None) is not None:
        whole.own_job = compiled.with_optimizer(spec.job, model.optimizer)
        _say_once(
            f"model.kind: {kind} is trained by the {type(model.optimizer).__name__} that it was compiled with. That "
            "takes the place of train.optimizer, learning_rate, schedule, weight_decay and clip_norm."
        )
    return whole


def _gives_shares(spec: Spec, model: Any) -> bool:
    """Say whether a classifier gives probabilities, as after a softmax or a sigmoid, by trying it on made-up inputs.

    Untrained logits are negative as often as not, whatever the layers are called.
    """
    generator, batch = np.random.RandomState(0), {}
    for name, field in spec.fields.items():
        size = (_PROBES, *field.shape, 2) if field.is_list else (_PROBES, *field.shape)
        values = (
            generator.randint(spec.categories[name], size=size) if name in spec.categories else generator.randn(*size)
        )
        batch[name] = tf.constant(values, field.dtype)
        if field.is_list:
            batch[name] = ragged(tf.reshape(batch[name], [-1]), tf.fill(size[:-1], 2))
    given = np.asarray(model(batch, training=False), np.float32)
    return bool((given >= 0).all() and (given <= 1).all() and (given > 0).mean() > 0.9)


def _logits(values: Any, are_shares: bool) -> Any:
    """Return a logit for each class. A single value is taken to belong to the second of two classes."""
    ops = keras.ops
    if values.shape[-1] == 1:
        values = ops.concatenate([1 - values if are_shares else 0 * values, values], -1)
    return ops.log(values + 1e-12) if are_shares else values


def _imported(kind: str) -> Callable[[Spec], Any]:
    module, _, name = kind.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function: Callable[[Spec], Any] = getattr(importlib.import_module(module), name)
    except Exception as error:  # importing runs the module, which can raise anything
        signals.check()
        raise InputError(
            f"model.kind: cannot import {kind}{_place(error, kind)}: {error!r}. "
            "The module must be installed, or lie in the current folder or, for the command, beside the job file."
        ) from None
    return function


def _place(error: Exception, kind: str) -> str:
    """Return " at FILE, line N" for the last line of the user's module that led to the error, or else ""."""
    module = kind.partition(":")[0]
    places = [
        f" at {frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == module
    ]
    return places[-1] if places else ""


def _arguments(model: Any, spec: Spec) -> Any:
    """Return the job's inputs in the form that the model takes: all of them, some by name, or the only one.

    Where holes are masked, an unknown number is 0, and inputs such as `features_known` tell which are known.
    """
    inputs, flags = dict(spec.inputs), {}
    if spec.job.takes_holes:
        for name, field in spec.fields.items():
            if field.column is None:
                inputs[name], flags[f"{name}_known"] = unmasked(inputs[name])
    only = next(iter(inputs.values())) if len(inputs) == 1 else None
    taken = getattr(model, "input", None)
    names = (
        list(taken)
        if isinstance(taken, dict)
        else [each.name for each in keras.tree.flatten(taken) if each is not None]
    )
    if flags and (names or isinstance(model, keras.Sequential)) and not set(names) & set(flags):
        _say_once(
            f"model.kind: {spec.job.kind.name} is given 0, on the scaled axis, for each absent or missing number. "
            f"To tell them from known ones, give it a keras.Input of the same shape named {next(iter(flags))}."
        )
    if isinstance(model, keras.Sequential) and only is not None:
        return only
    inputs = flags | inputs
    if isinstance(taken, dict):
        return {name: inputs[name] for name in taken}
    if taken is None:
        return inputs
    return keras.tree.map_structure(
        lambda each: inputs[each.name] if only is None or each.name in flags else only, taken
    )


@functools.cache
def _say_once(message: str) -> None:
    log.warning(message)
