"""The SavedModel: raw columns in by name, real units out, with nothing but TensorFlow needed to run it."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainer import models
from trainer.config import Job
from trainer.features.preprocessing import Preprocessing
from trainer.models.network import Network
from trainer.serving.graph import Cleaner, Columns, Predictor, Tables
from trainer.serving.interface import Interface
from trainer.tensorflow_import import tf

__all__ = ["DESCRIPTION", "Interface", "export"]

FORMAT = 1
DESCRIPTION = "assets.extra/shardfit.json"


def export(network: Network, folder: Path) -> None:
    """Besides `serving_default`, the model has `serve(columns)`, which takes the columns' own names and
    RaggedTensors, and `serve_prepared(columns)` for values that the data path has cleaned already."""
    job, preprocessing = network.job, network.preprocessing
    interface, tables = Interface.of(job), Tables()
    cleaner = Cleaner(job, interface, tables)
    predictor = Predictor(models.portable(network), interface, tables)
    # Tracing is most of an export's time, so the three ways in share one trace of each stage.
    clean = _traced(interface, lambda **flat: _flat(interface, cleaner(_columns(interface, flat))))
    predict = _traced(interface, lambda **flat: predictor(_columns(interface, flat)))

    def serving_default(**flat: Any) -> Any:
        return predict(**clean(**flat))

    module = tf.Module()
    module.weights, module.tables = predictor.variables, tables.made
    module.serve = _by_column(interface, serving_default)
    module.serve_prepared = _by_column(interface, predict)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), _traced(interface, serving_default), options)
    _describe(job, interface, preprocessing, folder / DESCRIPTION)


def _columns(interface: Interface, flat: Mapping[str, Any]) -> Columns:
    values = {name: flat[safe] for name, safe in interface.inputs.items()}
    return Columns(values, {name: flat[safe] for name, safe in interface.lengths.items()})


def _flat(interface: Interface, columns: Columns) -> dict[str, Any]:
    """By the signature's names."""
    values = {safe: columns.values[name] for name, safe in interface.inputs.items()}
    return values | {safe: columns.lengths[name] for name, safe in interface.lengths.items()}


def _traced(interface: Interface, function: Callable[..., Any]) -> Any:
    """A function of the signature's inputs."""
    specs = Columns({}, {})
    for name, field in interface.fields.items():
        shape = (None, *field.shape)
        specs.values[name] = tf.TensorSpec((None,) if field.is_list else shape, field.dtype)
        if field.is_list:
            specs.lengths[name] = tf.TensorSpec(shape, tf.int64)
    return tf.function(function, autograph=False).get_concrete_function(**_flat(interface, specs))


def _by_column(interface: Interface, function: Callable[..., Any]) -> Any:
    """The same function, of one dict by column name in which lists are RaggedTensors."""
    specs = {}
    for name, field in interface.fields.items():
        shape = (None, *field.shape)
        specs[name] = (
            tf.RaggedTensorSpec((*shape, None), field.dtype) if field.is_list else tf.TensorSpec(shape, field.dtype)
        )

    def serve(columns: Mapping[str, Any]) -> Any:
        given = Columns(dict(columns), {})
        for name in interface.lengths:
            lists, shape = columns[name], interface.fields[name].shape
            given.values[name] = lists.flat_values
            given.lengths[name] = tf.reshape(
                lists.nested_row_lengths()[-1], (tf.shape(lists.row_splits)[0] - 1, *shape)
            )
        return function(**_flat(interface, given))

    return tf.function(serve, input_signature=[specs], autograph=False)


def _describe(job: Job, interface: Interface, preprocessing: Preprocessing, path: Path) -> None:
    description = {
        "format": FORMAT,
        "inputs": interface.inputs,
        "lengths": interface.lengths,
        "outputs": interface.outputs,
        "details": interface.details,
        "classes": preprocessing.classes,
        "quantiles": job.model.quantiles,
        "window": job.window and job.window.model_dump(),
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(description, indent=2, ensure_ascii=False), encoding="utf-8")
