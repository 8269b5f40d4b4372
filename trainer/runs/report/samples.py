"""Predicted against observed, for the report: the newest test examples of the best, median and worst series."""

from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.formats import SEPARATOR
from trainer.models.inference import Inference
from trainer.models.network import Network
from trainer.pipeline.views import SERIES
from trainer.scoring.scores import Scorer, observed_in

_POINTS = 730


def samples(prepared: Prepared, network: Network, scorer: Scorer) -> list[dict[str, Any]]:
    """Of the first target, at the last step of the horizon."""
    job, quantiles = prepared.job, prepared.job.model.quantiles
    if job.classifies:
        return []
    skill = scorer.by_series()["nse"][:, 0]
    ranks = _ranks(skill, np.flatnonzero(scorer.sums["examples"]))
    series, times, observed, bands = _newest_examples(prepared, network, list(ranks))
    results = []
    for index, rank in ranks.items():
        rows = np.flatnonzero(series == index)
        rows = rows[np.argsort(times[rows])]
        sample = {
            "rank": rank,
            "series": prepared.series.ids[index].as_py().replace(SEPARATOR, "/") or None,
            "target": job.columns.target[0],
            "score": None if np.isnan(skill[index]) else float(skill[index]),
            "time": None,
            "observed": observed[rows],
            "predicted": bands[rows, quantiles.index(0.5) if quantiles else 0],
        }
        if job.window:
            sample["time"] = prepared.clock.column(times[rows]).to_numpy(zero_copy_only=False)
            sample["ahead"] = job.window.reach if job.window.reach > 1 else None
        if quantiles:
            sample |= {"low": bands[rows, 0], "high": bands[rows, -1], "levels": (quantiles[0], quantiles[-1])}
        results.append(sample)
    return results


def _ranks(skill: Array, scored: Array) -> dict[int, str]:
    """The series to show, best first. One without an NSE is shown only if none has one."""
    defined = scored[~np.isnan(skill[scored])]
    if not len(defined) or len(scored) == 1:
        return {int(scored[0]): "all"}
    ranked = defined[np.argsort(-skill[defined], kind="stable")].tolist()
    ranks = {ranked[0]: "best"}
    if len(ranked) > 2:
        ranks[ranked[len(ranked) // 2]] = "median"
    if len(ranked) > 1:
        ranks[ranked[-1]] = "worst"
    return ranks


def _newest_examples(prepared: Prepared, network: Network, chosen: list[int]) -> list[Array]:
    """For the last test examples of these series: the series, the time, the observed value and the quantiles."""
    wanted = dict.fromkeys(chosen, _POINTS)

    def choose(frame: Frame) -> Array:
        origins, taken = prepared.origins(frame, "test"), []
        for series in chosen:
            taken.append(origins[frame.series[origins] == series][::-1][: wanted[series]])
            wanted[series] -= len(taken[-1])
        return np.concatenate(taken)

    blocks = (block for block in np.flatnonzero(prepared.counts("test"))[::-1].tolist() if any(wanted.values()))
    pieces = []
    for batch, predicted in Inference(prepared, network).over(blocks, choose):
        count, targets = len(predicted), len(prepared.job.columns.target)
        times = batch["target_time"].reshape(count, -1)
        observed = observed_in(prepared.job, batch).reshape(count, -1, targets)
        bands = predicted.reshape(*observed.shape, -1)
        pieces.append((batch[SERIES], times[:, -1], observed[:, -1, 0], bands[:, -1, 0]))
    return [np.concatenate(column) for column in zip(*pieces, strict=True)]
