"""This module chooses a search's next settings, and when to give a trial up, from earlier trials and the seed."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, TypedDict

from trainer import codec
from trainer.config import Job
from trainer.config.sections import Range
from trainer.learning.space import Settings, Space
from trainer.scoring.metrics import gain, metric_of

# Trials come in waves that can run side by side, and each knows only the results of the waves before its own.
_FIRST_WAVE, _LATER_WAVES = 8, 4
_FEWEST_PEERS = 3


class Trial(TypedDict):
    """A Trial records one set of settings that was tried, and how it scored."""

    settings: Settings
    choices: dict[str, float]  # as Optuna made them; for a list, the place in it
    score: float | None  # on validation; none if it failed
    metric: str
    error: str | None
    losses: list[float]  # on validation, after each epoch
    loss_kind: str  # trials with the same one have comparable losses
    cut_short: bool


def objective_of(job: Job) -> str:
    """Return the metric that a search optimises. For forecasts of many series it defaults to MASE.

    A score in real units would be dominated by the largest series.
    """
    return "mase" if not job.promotion.metric and job.continues_targets and job.columns.series else metric_of(job)


def loss_kind(job: Job) -> str:
    """Return a hash of the settings that define the loss. Trials with the same hash have comparable losses."""
    return codec.digest(job.loss, job.relative_loss, job.model.quantiles, job.scaling.model_dump(mode="json"))


def cost(trial: Trial) -> float:
    """Return a trial's score with the sign that makes lower better, or infinity if the trial failed."""
    score = trial["score"]
    return math.inf if score is None else -gain(trial["metric"], score, 0)


def waves(count: int) -> list[range]:
    """Return the numbers of a search's trials, from 1 to `count`, in waves."""
    starts = [1, *range(1 + _FIRST_WAVE, count + 1, _LATER_WAVES)]
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], count + 1], strict=True)]


def ask(space: Space, trials: Sequence[Trial], number: int, seed: int) -> tuple[Settings, dict[str, float]]:
    """Return a trial's settings and choices. The study is rebuilt each time, so a resumed search agrees."""
    import optuna

    kinds: dict[str, Any] = {}
    for key, values in sorted(space.items()):  # Helm, for one, reorders a job's keys
        if not isinstance(values, Range):
            kinds[key] = optuna.distributions.CategoricalDistribution(range(len(values)))
        elif isinstance(values.low, int) and isinstance(values.high, int):
            kinds[key] = optuna.distributions.IntDistribution(values.low, values.high, values.log)
        else:
            kinds[key] = optuna.distributions.FloatDistribution(values.low, values.high, values.log)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=_FIRST_WAVE - 1, seed=(seed * 10_007 + number - 1) % 2**32)
    study = optuna.create_study(sampler=sampler)
    for trial in trials:
        if trial["choices"]:
            study.add_trial(optuna.trial.create_trial(params=trial["choices"], distributions=kinds, value=cost(trial)))
    choices = study.ask(kinds).params
    settings = {}
    for key, values in space.items():
        if not isinstance(values, Range):
            settings[key] = values[choices[key]]
        else:
            rounded = float(f"{choices[key]:.3g}") if isinstance(choices[key], float) else choices[key]
            settings[key] = min(max(rounded, values.low), values.high)
    return settings, choices


def is_poor(job: Job, losses: Sequence[float], trials: Sequence[Trial]) -> bool:
    """Say whether to give a trial up, because its best loss is worse than the median of the others at this epoch.

    No trial is given up in the first third of its epochs, or with fewer than three others to compare with.
    """
    epochs, kind = len(losses), loss_kind(job)
    if not job.train.epochs / 3 <= epochs < job.train.epochs:
        return False
    peers = [
        min(each["losses"][:epochs]) for each in trials if each["loss_kind"] == kind and each["losses"][epochs - 1 :]
    ]
    return len(peers) >= _FEWEST_PEERS and min(losses) > statistics.median(peers)
