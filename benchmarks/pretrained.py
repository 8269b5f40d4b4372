"""These benchmarks compare the pretrained forecaster with its authors' library, in results and in speed."""

import pickle
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import board_data
from benchmarks.harness import Figures, isolated, peer
from trainer import Job

LEVELS = (0.025, 0.1, 0.5, 0.9, 0.99)
Case = dict[str, Any]  # horizon, levels, and inputs as the library takes them


def _job(case: Case, source: str, **train: Any) -> Job:
    first = case["inputs"][0]
    targets = [f"y{index}" for index in range(len(first["target"]))]
    others, known = first.get("past_covariates", {}), list(first.get("future_covariates", {}))
    longest = max(each["target"].shape[1] for each in case["inputs"])
    return Job(
        columns={
            "target": targets,
            "features": targets + [name for name in others if name not in known],
            "known_future": known,
            "types": {name: "category" for name, values in others.items() if values.dtype.kind == "U"},
        },
        window={"length": case.get("length", longest), "horizon": case["horizon"]},
        model={"kind": "pretrained", "source": source, "quantiles": case["levels"]},
        train={"epochs": 0} | train,
    )


def model_and_batch(case: Case, source: str, **train: Any) -> tuple[Job, Any, dict[str, np.ndarray]]:
    """Return a case's job, shardfit's model for it without scaling, and the case's inputs as one batch."""
    from trainer.cluster.team import Team
    from trainer.data.cache import Cache
    from trainer.features.inputs import input_fields, numbers_of
    from trainer.features.preprocessing import MISSING, Preprocessing
    from trainer.features.scaler import Scaler
    from trainer.models.build import build
    from trainer.models.pretrained.source import fetch
    from trainer.models.spec import Spec

    job = _job(case, source, **train)
    columns: dict[str, list[np.ndarray]] = {}
    for each in case["inputs"]:
        for name, past in (
            dict(zip(job.columns.target, each["target"], strict=True)) | each.get("past_covariates", {})
        ).items():
            future = each.get("future_covariates", {}).get(name, past[:0])
            columns.setdefault(name, []).append(np.concatenate([past[-job.window.length :], future]))
    groups = {group: names for group in ("features", "known_future", "target") if (names := numbers_of(job, group))}
    scalers = {
        group: Scaler(names, "none", zeros > 0, zeros, zeros + 1, zeros)
        for group, names in groups.items()
        for zeros in [np.zeros(len(names))]
    }
    words = {name: np.unique(np.concatenate(columns[name])).tolist() for name in job.columns.types}
    preprocessing = Preprocessing(scalers, words, [], pa.record_batch({"key": []}))

    def padded(rows: list[np.ndarray], steps: int, absent: float) -> np.ndarray:
        return np.stack([np.pad(row, (steps - len(row), 0), constant_values=absent) for row in rows])

    batch = {}
    for key, field in input_fields(job).items():
        if field.column:
            codes = [preprocessing.codes(field.column, pa.array(row)) for row in columns[field.column]]
            batch[key] = padded(codes, field.shape[0], MISSING)
        else:
            batch[key] = np.stack(
                [padded(columns[name], field.shape[0], np.nan) for name in groups[key]], -1, dtype="f"
            )
    cache = Cache(job)
    return job, build(Spec.of(job, job.kind, preprocessing, fetch(job, cache, Team()))).model, batch


def our_forecasts(cases: dict[str, Case], source: str) -> Figures:
    """Return each case's CPU seconds, without loading and tracing, and quantiles, [series, target, step, level]."""
    from trainer.tensorflow_import import tf

    results = {}
    for name, case in cases.items():
        _, model, batch = model_and_batch(case, source)
        specs = {key: tf.TensorSpec((None, *each.shape[1:]), each.dtype) for key, each in batch.items()}
        forecast = tf.function(model, autograph=False).get_concrete_function(specs)
        forecast({key: tf.constant(each[:0]) for key, each in batch.items()})
        began = time.process_time()
        values = forecast({key: tf.constant(each) for key, each in batch.items()}).numpy()
        results[name] = time.process_time() - began, values.transpose(0, 2, 1, 3)
    return results


def their(work: str, cases: dict[str, Case], source: str, folder: Path) -> Figures:
    """Run "forecast" or "tune" with the authors' library, and return each case's CPU seconds and results."""
    (folder / "cases").write_bytes(pickle.dumps(cases))
    seconds = peer("chronos2.py", work, source, folder / "cases", folder / "results")
    return {name: (seconds[name], values) for name, values in pickle.loads((folder / "results").read_bytes()).items()}


def generated_cases(horizon: int = 24, seed: int = 0) -> dict[str, Case]:
    """Return seeded cases by name: plain series, short ones, ones with holes, several targets, and covariates."""
    random = np.random.RandomState(seed)  # whose stream never changes

    def series(steps: int, count: int = 1, holes: float = 0) -> np.ndarray:
        values = 50 + 10 * np.sin(np.arange(steps) / 2) + random.normal(0, 2, (count, steps)).cumsum(1)
        values[:, 1:][random.random_sample((count, steps - 1)) < holes] = np.nan
        if holes:
            values[:, -60:-20] = np.nan
        return values.astype(np.float32)

    def with_covariates(steps: int) -> dict[str, Any]:
        known = {
            "price": series(steps + horizon, holes=0.1)[0],
            "first_sale": (np.arange(steps + horizon) == steps + 1).astype(np.float32),
            "display": random.choice(["none", "aisle", "door"], steps + horizon),
        }
        past = {"visits": series(steps)[0], "sky": random.choice(["sun", "rain"], steps)}
        return {
            "target": series(steps, holes=0.05),
            "past_covariates": past | {name: each[:steps] for name, each in known.items()},
            "future_covariates": {name: each[steps:] for name, each in known.items()},
        }

    inputs = {
        "plain": [{"target": series(steps)} for steps in (200, 96, 333)],
        "short": [{"target": series(steps)} for steps in (2, 3, 17)],
        "holes": [{"target": series(steps, holes=0.3)} for steps in (150, 90)],
        "targets": [{"target": series(steps, 3, 0.1)} for steps in (100, 70)],
        "covariates": [with_covariates(steps) for steps in (120, 75)],
    }
    return {name: {"inputs": each, "horizon": horizon, "levels": LEVELS} for name, each in inputs.items()}


def largest_difference(case: Case, ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the largest difference between two forecasts, as a share of the series' standard deviation."""
    spreads = np.stack([np.nanstd(each["target"], 1) for each in case["inputs"]])
    return float((np.abs(ours - theirs) / spreads[..., None, None]).max())


def agreement(folder: Path, source: str = "amazon/chronos-2") -> Figures:
    """Measure how far shardfit's quantiles lie from the library's, for each generated case and level."""
    cases = generated_cases()
    cases["long_horizon"] = cases["plain"] | {"inputs": cases["plain"]["inputs"][:1], "horizon": 1050}
    ours, theirs = isolated(our_forecasts, cases, source), their("forecast", cases, source, folder)
    return {
        name: {
            str(level): largest_difference(case, ours[name][1][..., [place]], theirs[name][1][..., [place]])
            for place, level in enumerate(LEVELS)
        }
        for name, case in cases.items()
    }


def _board_case(board: board_data.BoardSet) -> tuple[Case, pd.DataFrame]:
    """Return a set of the board as a case, with the series and time of each step to forecast.

    An absent step gets no target, and the known-future values of the step before.
    """
    series, times = (
        list(board.series),
        pd.Index(pd.concat([board.given, board.actual])[board.time].unique()).sort_values(),
    )
    inputs, keys, horizon = [], [], board.horizon
    for key, rows in board.given.groupby(series):
        rows = rows.set_index(board.time).reindex(times[times >= rows[board.time].min()])
        known = {name: rows[name].ffill().to_numpy("f") for name in board.known_future}
        inputs.append(
            {
                "target": rows[board.target].to_numpy("f", na_value=np.nan)[None, :-horizon],
                "past_covariates": {name: each[:-horizon] for name, each in known.items()},
                "future_covariates": {name: each[-horizon:] for name, each in known.items()},
            }
        )
        keys.append(pd.DataFrame(dict(zip(series, key, strict=True)) | {board.time: times[-horizon:]}))
    return {"inputs": inputs, "horizon": horizon, "levels": (0.5,)}, pd.concat(keys)


def zero_shot(folder: Path, sets: str = " ".join(board_data.FIRST_FOUR), source: str = "amazon/chronos-2") -> Figures:
    """Measure the speed and the score of both sides, which forecast the same arrays on one core in float32."""
    boards = {name: board_data.load(name) for name in sets.split()}
    made = {name: _board_case(board) for name, board in boards.items()}
    cases = {name: case for name, (case, _) in made.items()}
    sides = {
        "shardfit": isolated(our_forecasts, cases, source, cores=1),
        "reference": isolated(their, "forecast", cases, source, folder, cores=1),
    }
    figures: Figures = {}
    for name, board in boards.items():
        figures[name] = {"speed_ratio": sides["reference"][name][0] / sides["shardfit"][name][0]}
        for side, results in sides.items():
            seconds, values = results[name]
            score = board.score(made[name][1].assign(median=values.ravel()))[board.metric]
            figures[name][side] = {board.metric: f"{score:.5f}", "per_cpu_second": len(values) / seconds}
    return figures
