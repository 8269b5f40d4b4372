"""The forecaster on the recent steps alone, for a window that was sized for the pretrained model."""

from typing import Any

from trainer.data.examples import window_of
from trainer.models import forecaster, past
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras

_CONTEXT_STEPS = 16


def build(spec: Spec) -> Any:
    window, steps = window_of(spec.job), past.recent_steps(spec)
    if steps == window.length or any(each.is_list and each.reach.steps for each in spec.fields.values()):
        return forecaster.build(spec, _CONTEXT_STEPS)
    job = spec.job.model_copy(update={"window": window.model_copy(update={"length": steps})})
    inputs = {
        name: each[:, window.length - steps :] if spec.fields[name].reach.steps else each
        for name, each in spec.inputs.items()
    }
    return keras.Model(spec.inputs, forecaster.build(Spec.of(job, spec.preprocessing), _CONTEXT_STEPS)(inputs))
