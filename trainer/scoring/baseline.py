"""The simple forecast that a model has to beat: the best, on validation, of those that its window allows."""

from collections.abc import Callable, Iterator

import numpy as np

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.config.times import DAY, MILLION
from trainer.data.partition.pieces import VALUE
from trainer.data.prepare import Prepared
from trainer.data.timeline import Step
from trainer.pipeline.gather import Batch, scan_part
from trainer.pipeline.views import SERIES, RawView
from trainer.scoring.scores import Scorer, observed_in, training_means, training_moments

Forecast = Callable[[Batch], Array]


def _seasons(step: Step) -> list[int]:
    """In steps."""
    if not step.dated:
        return [7, 12, 24, 168] if step.length == MILLION else []
    if step.months:
        return [12 // step.months]
    periods = [period // step.length for period in (DAY, 7 * DAY, 364 * DAY, 365 * DAY) if period % step.length == 0]
    has_trading_weeks = step.observed is not None and step.length == DAY
    return [*periods, 5] if has_trading_weeks else periods


def _candidates(prepared: Prepared) -> dict[str, Forecast]:
    job, window, means = prepared.job, prepared.job.window, training_means(prepared)

    def mean(batch: Batch) -> Array:
        values = means[batch[SERIES]]
        return np.repeat(values[:, None], window.horizon, 1) if window else values

    def lagged(season: int) -> Forecast:
        assert window
        ahead = window.lead + np.arange(window.horizon)
        seasons_back = -(-ahead // season)  # the fewest that lead into the window
        places = window.length - 1 + ahead - season * seasons_back

        def forecast(batch: Batch) -> Array:
            values = mean(batch)
            for index, name in enumerate(job.columns.target):
                if name in job.columns.features:
                    past = batch[VALUE + name]
                    last = np.take_along_axis(past, -1 - np.isnan(past)[:, ::-1].argmin(1)[:, None], 1)
                    for known in (last, past[:, places]):  # a hole takes the last known value, or else the mean
                        np.copyto(values[..., index], known, where=~np.isnan(known))
            return values

        return forecast

    candidates: dict[str, Forecast] = {"training mean": mean}
    if window and set(job.columns.target) & set(job.columns.features):
        candidates["last value"] = lagged(1)
        seasons = sorted(
            season for season in {*_seasons(prepared.step), window.season or 1} if 1 < season <= window.length
        )
        candidates |= {f"seasonal lag {season}": lagged(season) for season in seasons}
    return candidates


def _class_shares(prepared: Prepared, classes: list[str]) -> Forecast:
    rows = prepared.statistics.categories[prepared.job.columns.target[0]].to_pylist()
    counts = {row["value"]: row["train"] for row in rows}
    shares = np.array([counts.get(name, 0) for name in classes]) / sum(counts.values())
    return lambda batch: np.tile(shares, observed_in(prepared.job, batch).shape)


def _batches(prepared: Prepared, part: Part, team: Team) -> Iterator[Batch]:
    """This worker's share, with no input but the targets' own past."""
    view, wanted = RawView(prepared.job), {VALUE + name for name in prepared.job.columns.target}
    view.fields = {name: field for name, field in view.fields.items() if not name.startswith(VALUE) or name in wanted}
    return scan_part(prepared, view, part, team.rank, team.size, most=prepared.job.split.max_examples)


def _best(prepared: Prepared, candidates: dict[str, Forecast], team: Team) -> str:
    if len(candidates) == 1:
        return next(iter(candidates))
    job, errors = prepared.job, np.zeros(len(candidates))
    spreads = [training_moments(prepared, name)[0].deviation or 1.0 for name in job.columns.target]
    power = 1 if job.loss in ("mae", "pinball") else 2
    for batch in _batches(prepared, "validation" if prepared.counts("validation").any() else "train", team):
        observed = observed_in(job, batch)
        errors += [np.nansum(np.abs((each(batch) - observed) / spreads) ** power) for each in candidates.values()]
    return list(candidates)[int(np.argmin(np.sum(team.gather(errors), 0)))]


def score(prepared: Prepared, classes: list[str], part: Part, scales: Array | None, team: Team) -> tuple[str, Scorer]:
    """The baseline's name and scores."""
    job = prepared.job
    candidates = {"most frequent class": _class_shares(prepared, classes)} if job.classifies else _candidates(prepared)
    name = _best(prepared, candidates, team)
    scorer = Scorer.of(prepared, classes, scales, quantiles=False)
    for batch in _batches(prepared, part, team):
        scorer.add(batch[SERIES], observed_in(job, batch), candidates[name](batch))
    return name, scorer.merged(team)
