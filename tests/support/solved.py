"""Models on their own, without a run."""

from trainer.cluster.team import Team
from trainer.config.kinds import KINDS, Kind
from trainer.data.listing import list_files
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.models import solved as solving
from trainer.models import window_sizes
from trainer.models.bounds import Bounds
from trainer.models.build import build
from trainer.models.predictor import Member, Predictor
from trainer.models.scaling import Scaling
from trainer.models.spec import Spec
from trainer.pipeline.datasets import as_tensors
from trainer.pipeline.gather import joined, scan_part


def untrained(prepared):
    """The job's model with its first weights."""
    job, fitted = prepared.job, preprocessing.fit(prepared)
    member = Member("", build(Spec.of(job, job.kind, fitted)))
    return Predictor(Scaling(job, fitted), Bounds.learn(prepared, fitted.usual_steps), [member])


def outputs(network, inputs):
    """In the shape of `spec.output_shape`."""
    [values] = network.outputs(as_tensors(inputs, network.spec.fields)).values()
    return values.numpy().reshape(-1, *network.spec.output_shape)


def unsolved(job, kind):
    """The network, and the training part's inputs and target."""
    prepared = prepare(job, list_files(job), Team())
    network = build(Spec.of(job, KINDS.get(kind) or Kind(kind, solved=True), preprocessing.fit(prepared)))
    inputs = joined(list(scan_part(prepared, network.view(prepared), "train")))
    return network, inputs, inputs.pop("target")


def solved(job, kind):
    network, inputs, target = unsolved(job, kind)
    sample = window_sizes.divided_batch(network.preprocessing, inputs | {"target": target})
    for member in solving.members_of(network.model):
        member.solve(solving.TrainingSample.of(sample, member.seed))
    return network, inputs, target
