"""The weighted mean of unlike models, which `model.kind: auto` publishes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainer.config import Job
from trainer.models.network import Network
from trainer.models.spec import Spec
from trainer.tensorflow_import import keras, tf


@dataclass(frozen=True)
class Member:
    """A blend's `spec.source` is a list of these: all that is needed to build it again."""

    name: str
    weight: float
    job: Job
    source: Any


def scope(name: str) -> str:
    """What a member's weights are stored under."""
    return name.replace(" ", "_")


class Blend(keras.Model):  # type: ignore[misc]
    def __init__(self, models: Mapping[str, Any], shares: Sequence[float]) -> None:
        super().__init__(autocast=False, dtype="float32")
        for name, model in models.items():
            model.name = scope(name)
        self.members, self._shares, self.built = list(models.values()), tuple(shares), True

    def call(self, inputs: Mapping[str, Any], training: bool = False) -> Any:
        outputs = [tf.cast(member(dict(inputs), training=False), tf.float32) for member in self.members]
        return tf.add_n([share * each for share, each in zip(self._shares, outputs, strict=True)])


def of(job: Job, networks: Mapping[str, Network], weights: Mapping[str, float]) -> Network:
    """Shares its variables with the networks."""
    members = [Member(name, weights[name], each.job, each.spec.source) for name, each in networks.items()]
    first = next(iter(networks.values()))
    model = Blend({name: each.model for name, each in networks.items()}, [each.weight for each in members])
    network = Network(model, Spec.of(job, first.preprocessing, members))
    network.devices = first.devices
    return network
