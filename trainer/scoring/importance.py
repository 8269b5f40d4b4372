"""What a model leans on: how much its loss rises when one input column is shuffled among the examples."""

import math

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.features.inputs import numbers_of
from trainer.models.network import Network
from trainer.models.objective import Loss
from trainer.pipeline.gather import Batch, scan, values_per_example
from trainer.pipeline.views import ScaledView

_VALUES, _WEIGHTS = 1 << 22, 1 << 34  # each added up over the examples predicted
_FEWEST, _MOST = 16, 2000  # examples in the sample
_ALONE = 32  # for a lone column, which has no rank to be sure of
_BLOCKS = 32
_BATCH = 512


def affordable_examples(network: Network) -> int:
    """How many can be predicted in a small share of a run. A count, not seconds, so that every machine agrees."""
    weights = max(int(network.model.count_params()), 1)
    return min(_VALUES // values_per_example(network.spec.fields), _WEIGHTS // weights)


def importance(prepared: Prepared, network: Network, part: Part, team: Team) -> dict[str, float | None]:
    """By column, the largest first. Every worker holds the same sample, and takes a share of the columns."""
    names, loss = network.job.columns.inputs, Loss(prepared, network.spec)
    wanted = affordable_examples(network) // (len(names) + 1) if len(names) > 1 else _ALONE
    batch = _sample(prepared, network, part, min(max(wanted, _FEWEST), _MOST))
    if (count := len(batch["target"])) < 2:
        return {}
    order = hashing.permutation(count, network.job.train.seed)
    donors = np.roll(order, 1)[np.argsort(order)]  # no example keeps its own values

    def mean_loss(name: str | None) -> float:
        given = batch if name is None else _shuffled(network, batch, name, donors)
        pieces = (
            {key: each[first : first + _BATCH] for key, each in given.items()} for first in range(0, count, _BATCH)
        )
        outputs = np.concatenate([network.predict(piece) for piece in pieces])
        return float(np.mean(loss(batch, outputs), dtype=np.float64))

    usual, *shuffled = team.map(mean_loss, [None, *names])
    rises = sorted(zip(names, np.subtract(shuffled, usual).tolist(), strict=True), key=lambda each: -each[1])
    return {name: rise if math.isfinite(rise) else None for name, rise in rises}


def _sample(prepared: Prepared, network: Network, part: Part, count: int) -> Batch:
    """Seeded, and from a few blocks."""
    counts, seed = prepared.counts(part), network.job.train.seed
    blocks = np.flatnonzero(counts)
    blocks = np.sort(blocks[hashing.permutation(len(blocks), seed)[:_BLOCKS]])
    edges = np.append(0, np.cumsum(counts[blocks]))
    chosen = np.sort(hashing.permutation(int(edges[-1]), seed)[:count])
    places = iter(np.split(chosen, np.searchsorted(chosen, edges[1:-1])))
    firsts = iter(edges)

    def choose(frame: Frame) -> Array:
        return np.asarray(prepared.origins(frame, part)[next(places) - next(firsts)])

    view = ScaledView(prepared, network.preprocessing, with_series=True)
    batches = list(scan(prepared, view, blocks.tolist(), choose))
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def _shuffled(network: Network, batch: Batch, name: str, donors: Array) -> Batch:
    """Each example gets its donor's whole window of this column."""
    changed = {}
    for key, field in network.spec.fields.items():
        if field.column == name:
            changed[key] = batch[key][donors]
        elif not field.column and field.group and name in (packed := numbers_of(network.job, field.group)):
            changed[key] = batch[key].copy()
            changed[key][..., packed.index(name)] = batch[key][donors, ..., packed.index(name)]
    return batch | changed
