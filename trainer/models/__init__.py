"""Inputs to outputs; one file a kind."""

from typing import Any

from trainer.config import Job
from trainer.features.preprocessing import Preprocessing
from trainer.models import ensemble, forecaster, lstm, mlp, own
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras

_BUILT_IN = {"lstm": lstm.build, "mlp": mlp.build, "forecaster": forecaster.build}


def build(job: Job, preprocessing: Preprocessing, portable: bool = False) -> Any:
    """The job's model with its first weights. A `portable` one runs on any CPU, in float32."""
    policy = keras.config.dtype_policy()
    keras.utils.set_random_seed(job.train.seed)
    keras.config.set_dtype_policy("float32" if portable else job.train.precision)
    try:
        spec, member = Spec.of(job, preprocessing), _BUILT_IN.get(job.model_kind, own.build)
        model = ensemble.of([member(spec) for _ in range(job.model.members)], spec)
    finally:
        keras.config.set_dtype_policy(policy)
    if portable:
        for layer in model._flatten_layers():
            if hasattr(layer, "use_cudnn"):
                layer.use_cudnn = False
    return model
