"""This module writes the SavedModel, which takes raw columns, answers in real units, and needs only TensorFlow."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trainer import storage
from trainer.models.network import Network
from trainer.models.outputs import Outputs
from trainer.models.predictor import Predictor
from trainer.models.scaling import Lookups
from trainer.models.variables import named_variables
from trainer.pipeline.datasets import ragged, tensor_specs
from trainer.serving import shared_weights
from trainer.serving.cleaning import Cleaner, FlatColumns
from trainer.serving.interface import BOUNDS, DESCRIPTION, Interface
from trainer.serving.stored import SharedFile
from trainer.tensorflow_import import tf

FORMAT = 2


def export(predictor: Predictor, folder: Path, shared: storage.OwnFiles) -> dict[str, SharedFile]:
    """Write the SavedModel, and return the file among the `shared` pretrained weights for each file that it lacks.

    Besides `serving_default`, it has `serve(columns)`, which takes the columns' own names and RaggedTensors, and
    `serve_prepared(columns)` for values that the data path has cleaned already, which also gives the `BOUNDS`.
    Under `columns.holidays`, `serve_without_holidays(columns)` is the same as if no holiday lay ahead.
    """
    predictor, job = predictor.portable(), predictor.job
    interface, lookups = Interface.of(job), Lookups()
    cleaner = Cleaner(job, interface, lookups)

    def serve_prepared(columns: Mapping[str, Any], holidays: bool) -> dict[str, Any]:
        outputs = predictor.function(dict(columns), tf.constant(holidays))
        bounds = {} if job.classifies else {BOUNDS: outputs["bounds"]}
        return _by_signature(predictor, interface, outputs) | bounds

    def serving_default(**flat: Any) -> dict[str, Any]:
        cleaned = cleaner(_columns(interface, flat))
        lists = {name: ragged(cleaned.values[name], each) for name, each in cleaned.lengths.items()}
        return _by_signature(predictor, interface, predictor.function(cleaned.values | lists, tf.constant(True)))

    signature = _traced(interface, serving_default)

    def serve(columns: Mapping[str, Any]) -> Any:
        given = FlatColumns(dict(columns), {})
        for name in interface.lengths:
            lists, shape = columns[name], interface.fields[name].shape
            given.values[name] = lists.flat_values
            given.lengths[name] = tf.reshape(lists.nested_row_lengths()[-1], (lists.nrows(tf.int32), *shape))
        return signature(**_flat(interface, given))

    module, by_column = tf.Module(), [tensor_specs(interface.fields)]
    networks = [member.network for member in predictor.members]
    module.weights = [variable for each in networks for variable in _variables(each, from_source=False)]
    module.tables = lookups.made + predictor.scaling.lookups.made
    traced = tf.function(input_signature=by_column, autograph=False)
    module.serve, module.serve_prepared = traced(serve), traced(lambda columns: serve_prepared(columns, True))
    if job.columns.holidays:
        module.serve_without_holidays = traced(lambda columns: serve_prepared(columns, False))
    pretrained = [
        shared_weights.Pretrained(each.spec.source.provenance["sha256"], variables)
        for each in networks
        if each.spec.source and (variables := _variables(each, from_source=True))
    ]
    lacking = shared_weights.save(module, pretrained, folder, shared, signature)
    _describe(predictor, interface, folder / DESCRIPTION)
    return lacking


def _variables(network: Network, from_source: bool) -> list[Any]:
    """Return the network's variables that still hold the weights from `model.source`, or else all the others."""
    return [each.value for each, role in named_variables(network.model).values() if (role == "source") == from_source]


def _by_signature(predictor: Predictor, interface: Interface, outputs: Outputs) -> dict[str, Any]:
    """Return the outputs split by target, under the signature's names."""
    job, results = predictor.job, {}
    for index, target in enumerate(job.columns.target):
        of_target = {
            name: values[:, :, index] if job.window else values[:, 0, index] for name, values in outputs.items()
        }
        if job.classifies:
            chosen = tf.argmax(of_target["shares"], -1)
            if predictor.threshold is not None:
                chosen = tf.cast(of_target["shares"][..., 1] >= predictor.threshold, tf.int64)
            value = tf.where(tf.math.is_nan(of_target["shares"][..., 0]), "", tf.gather(predictor.classes, chosen))
        else:
            levels = job.model.quantiles
            value = of_target["quantiles"][..., levels.index(0.5)] if levels else of_target["point"][..., 0]
        results[interface.outputs[target]] = value
        if interface.details:
            results[interface.details[target]] = of_target["shares" if job.classifies else "quantiles"]
        if interface.means:
            results[interface.means[target]] = of_target["mean"][..., 0]
    return results


def _columns(interface: Interface, flat: Mapping[str, Any]) -> FlatColumns:
    """Return the signature's inputs by column name."""
    values = {name: flat[safe] for name, safe in interface.inputs.items()}
    return FlatColumns(values, {name: flat[safe] for name, safe in interface.lengths.items()})


def _flat(interface: Interface, columns: FlatColumns) -> dict[str, Any]:
    """Return the columns under the signature's names."""
    values = {safe: columns.values[name] for name, safe in interface.inputs.items()}
    return values | {safe: columns.lengths[name] for name, safe in interface.lengths.items()}


def _traced(interface: Interface, function: Callable[..., Any]) -> Any:
    """Return `function` traced for the signature's inputs."""
    specs = FlatColumns({}, {})
    for name, field in interface.fields.items():
        shape = (None, *field.shape)
        specs.values[name] = tf.TensorSpec((None,) if field.is_list else shape, field.dtype)
        if field.is_list:
            specs.lengths[name] = tf.TensorSpec(shape, tf.int64)
    return tf.function(function, autograph=False).get_concrete_function(**_flat(interface, specs))


def _describe(predictor: Predictor, interface: Interface, path: Path) -> None:
    """Write the JSON file that tells a client the model's inputs, outputs, classes and quantiles."""
    job = predictor.job
    description = {
        "format": FORMAT,
        "inputs": interface.inputs,
        "lengths": interface.lengths,
        "outputs": interface.outputs,
        "details": interface.details,
        "means": interface.means,
        "classes": predictor.classes,
        "threshold": predictor.threshold,
        "dependence": predictor.dependence and asdict(predictor.dependence),
        "quantiles": job.model.quantiles,
        "window": job.window and job.window.model_dump(),
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(description, indent=2, ensure_ascii=False), encoding="utf-8")
