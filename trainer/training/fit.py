"""This module fits a network to prepared data, resuming from any checkpoints. All workers call `fit` together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np

from trainer.cluster import signals
from trainer.cluster.tasks import Task
from trainer.codec import Array
from trainer.data.order import LANES
from trainer.data.prepare import Prepared
from trainer.errors import InputError
from trainer.models import solved, window_sizes
from trainer.models.network import Network
from trainer.monitoring import kube, log
from trainer.pipeline.gather import Batch, scan_part, values_per_example
from trainer.training.checkpoints import Checkpoint, Checkpoints, Saver
from trainer.training.engine import check_memory, first_tensors
from trainer.training.loop import Loop
from trainer.training.progress import Progress, Throughput
from trainer.training.worker import Worker
from trainer.words import counted


@dataclass(frozen=True)
class Fit:
    """A Fit records how training went. The weights themselves are left in the network."""

    progress: Progress
    resumed_from: int  # the step
    throughput: Throughput


class _Solution(TypedDict):
    weights: list[Array]  # of one member


def fit(
    prepared: Prepared,
    network: Network,
    worker: Worker,
    checkpoints: Checkpoints,
    lanes: int = LANES,
    is_poor: Callable[[Progress], bool] | None = None,
    epochs: int | None = None,
) -> Fit:
    """Train the network from its current weights, and leave the best epoch's weights in it.

    `is_poor` is called after each epoch, on every worker, and ends training if it returns True. `epochs` overrides
    `train.epochs`.
    """
    job, team = network.job, worker.team
    train = job.train if epochs is None else job.train.model_copy(update={"epochs": epochs})
    url = team.from_chief(checkpoints.newest_whole)
    if not url and network.spec.kind.solved:
        url = _solved(prepared, network, worker, checkpoints)
    checkpoint = _restored(url, network) if url else None
    step = checkpoint.progress.step if checkpoint else 0
    trains = bool(network.trainable.size and train.epochs)
    if team.is_chief and (trains or not job.kind.blends):  # a blend logs its other candidates itself
        message = f"Resumed at step {step}" if step else "Started"
        message += f" on {counted(team.size, 'worker')} with {worker.device}: {network.spec.kind.name}"
        if trains:
            message += f", {network.trainable.size:,} weights to train"
        log.info(message, step=step, device=worker.device)
        kube.post_event("Resumed" if step else "Started", message)
    throughput = _idle(worker)
    if trains and not (checkpoint and checkpoint.progress.is_done(train)):
        check_memory(network, worker)
        checkpoint = checkpoint or Checkpoint(Progress(), first_tensors(network))
        with signals.deferred():
            team.gather(None)  # from here on a signal stops all at one step
            throughput = Loop(prepared, network, worker, checkpoints, checkpoint, train, lanes, is_poor).run()
        signals.check()
    if checkpoint:
        network.assign(checkpoint.tensors["best"])
    return Fit(checkpoint.progress if checkpoint else Progress(), step, throughput)


def restore(network: Network, worker: Worker, checkpoints: Checkpoints) -> Fit:
    """Give the network the weights of a fit that has ended, on any worker. One without checkpoints changes nothing."""
    if not (urls := checkpoints.urls()):
        return Fit(Progress(), 0, _idle(worker))
    checkpoint = _restored(urls[-1], network)
    network.assign(checkpoint.tensors["best"])
    return Fit(checkpoint.progress, checkpoint.progress.step, _idle(worker))


def _idle(worker: Worker) -> Throughput:
    replicas = worker.strategy.num_replicas_in_sync
    return Throughput(examples_per_second=0, input_wait_share=0, replicas=replicas, blocks=0, blocks_read=[])


def _restored(url: str, network: Network) -> Checkpoint:
    checkpoint = Checkpoint.read(url)
    checkpoint.tensors = {group: network.upgraded(named) for group, named in checkpoint.tensors.items()}
    if reason := network.mismatch(checkpoint.tensors["best"]):
        raise InputError(f"Cannot resume from {url}: {reason}. Choose a new --run-id.")
    return checkpoint


def _sample(prepared: Prepared, network: Network, number: int, members: int) -> solved.TrainingSample:
    """Return the part of the training data that one of these many members learns from.

    Each has its own shards if there are enough, and its own seed.
    """
    if len(prepared.shards) >= members:
        prepared = prepared.of_shards(range(number, len(prepared.shards), members))
    prepared = replace(prepared, job=prepared.job.changed({"train.seed": prepared.job.train.seed + number}))
    view = network.view(prepared)

    def draw(most: int) -> Iterator[Batch]:
        for batch in scan_part(prepared, view, "train", most=most):
            yield window_sizes.divided_batch(network.preprocessing, batch)

    return solved.TrainingSample(int(prepared.counts("train").sum()), values_per_example(view.fields), draw)


def _solved(prepared: Prepared, network: Network, worker: Worker, checkpoints: Checkpoints) -> str:
    """Solve each member as a task, store all as a checkpoint that any worker can take, and return its address."""
    members = solved.members_of(network.model)

    def solve(number: int) -> _Solution:
        members[number].solve(_sample(prepared, network, number, len(members)))
        return _Solution(weights=[np.asarray(each) for each in members[number].get_weights()])

    store = checkpoints.under("members").results if len(members) > 1 else None
    tasks = [Task(partial(solve, number), store, str(number)) for number in range(len(members))]
    solutions = worker.team.run(f"Fitting the {network.spec.kind.name}", tasks)

    def save() -> str:
        for member, solution in zip(members, solutions, strict=True):
            member.set_weights(solution["weights"])
        saver = Saver(checkpoints, worker.metrics)
        saver.save(Checkpoint(Progress(), {"best": network.weights()}))
        saver.wait()
        return checkpoints.urls()[-1]

    return worker.team.from_chief(save)
