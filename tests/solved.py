"""A solved kind on its own, without a run."""

import numpy as np

from trainer import Job, models
from trainer.cluster.team import Team
from trainer.data.listing import list_files
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.pipeline.gather import scan_part
from trainer.pipeline.views import ScaledView


def unsolved(job: Job, kind):
    """The network, and the training part's inputs and target."""
    job = job.model_copy(update={"model": job.model.model_copy(update={"kind": kind})})
    prepared = prepare(job, list_files(job), Team())
    network = models.build(job, preprocessing.fit(prepared))
    batches = list(scan_part(prepared, ScaledView(prepared, network.preprocessing), "train"))
    inputs = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return network, inputs, inputs.pop("target")


def solved(job, kind):
    network, inputs, target = unsolved(job, kind)
    models.kind_of(network.job).solve(network.model, network.spec, inputs, target)
    return network, inputs, target
