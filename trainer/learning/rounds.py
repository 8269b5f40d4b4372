"""A round is one origin of a backtest or one trial of a search, each of which learns a model.

Small rounds are tasks, which run side by side. Large ones are taken in turn, by all workers together.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from trainer import codec
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.cache import Cache
from trainer.errors import InputError
from trainer.models.pretrained.source import Source, fetch
from trainer.monitoring import kube, log
from trainer.training.checkpoints import Results
from trainer.training.worker import Worker

_SMALL_ROWS = 2_000_000
Result = TypeVar("Result", bound=Mapping[str, Any])


def are_small(job: Job, rows: int) -> bool:
    """Say whether learning this job from so many rows gains little from several workers."""
    fine_tunes = job.kind.pretrained and job.train.epochs
    return rows <= _SMALL_ROWS and job.distribution.gpus <= 1 and not (job.kind.own or fine_tunes)


def sources_of(job: Job, cache: Cache, team: Team) -> dict[str, Source]:
    """Fetch the job's pretrained weights once for all rounds. If that fails, each round that needs them says why."""
    with suppress(InputError):
        return {job.model.source: fetch(job, cache, team)} if job.runs_pretrained else {}
    return {}


@dataclass(frozen=True)
class Round(Generic[Result]):
    """A Round is work that one worker or all of them can do. Its result is stored in `folder` under its `number`."""

    work: Callable[[Worker], Result]
    folder: Results
    number: int

    def task(self, worker: Worker) -> Task[Result]:
        """Return the round as a task that a worker does alone."""
        return Task(partial(self.work, worker.alone()), self.folder, str(self.number))

    def take(self, worker: Worker) -> Result:
        """Return the round's result, which all workers work out together unless it is stored."""
        team, name = worker.team, str(self.number)
        if team.from_chief(lambda: self.folder.load(name) is None):
            worked = self.work(worker)
            team.from_chief(lambda: self.folder.save(name, codec.dumps(worked)))
        result: Result = self.folder.read(name)
        return result


def take(what: str, rounds: Sequence[Round[Result]], worker: Worker, side_by_side: bool) -> list[Result]:
    """Return the rounds' results on every worker."""
    if side_by_side:
        return list(worker.team.run(what, [each.task(worker) for each in rounds]))
    return [each.take(worker) for each in rounds]


def announce(what: str, number: int, count: int, outcome: str, worker: Worker) -> None:
    """Tell the log and Kubernetes how a candidate, an origin or a trial has ended, unless it is the only one."""
    if worker.team.is_chief and count > 1:
        message = f"{what} {number} of {count}: {outcome.rstrip('.')}."
        log.info(message, round=number)
        kube.post_event(what, message)
