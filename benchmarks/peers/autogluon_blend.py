"""`autogluon_blend.py SET FOLDER` scores AutoGluon-TimeSeries on one set of the board.

It counts its own CPU time, since its ETS and Theta run in processes that outlive the fit.
"""

import json
import sys
from pathlib import Path

import pandas as pd
import psutil
from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.board_data import load

MODELS = ("SeasonalNaive", "ETS", "Theta", "RecursiveTabular", "DirectTabular", "Chronos2")
CHRONOS = {"model_path": "amazon/chronos-2"}


def main(name: str, folder: str) -> None:
    """Fit AutoGluon's blend on the named set, and print its scores and its CPU seconds as JSON."""
    board = load(name)
    series, known, frequency = list(board.series), list(board.known_future), board.frequency
    rows = board.given.astype({board.target: float, board.time: "datetime64[ns]"})
    rows["item_id"] = rows.groupby(series).ngroup()
    keys = rows[["item_id", *series]].drop_duplicates()
    times, first = board.steps, board.steps[-board.horizon]
    # Absent steps are missing targets, with the plan carried forward.
    grid = pd.MultiIndex.from_product([keys["item_id"], times], names=["item_id", "timestamp"])
    rows = rows.set_index(["item_id", board.time])[[board.target, *known]].reindex(grid)
    rows[known] = rows.groupby("item_id")[known].ffill()
    rows = rows[rows[board.target].notna().groupby("item_id").cummax()]
    is_past = rows.index.get_level_values("timestamp") < first
    past, plan = TimeSeriesDataFrame(rows[is_past]), TimeSeriesDataFrame(rows[~is_past][known]) if known else None
    predictor = TimeSeriesPredictor(
        board.target,
        known,
        board.horizon,
        frequency,
        board.metric.upper(),
        eval_metric_seasonal_period=board.season,
        path=folder,
        quantile_levels=[0.1, 0.5, 0.9],
    )
    predictor.fit(past, hyperparameters={model: {} for model in MODELS} | {"Chronos2": CHRONOS}, verbosity=0)
    if missing := len(MODELS) + 1 - len(predictor.model_names()):
        raise SystemExit(f"{missing} of AutoGluon's models failed.")
    made = pd.DataFrame(predictor.predict(past, plan)).reset_index().merge(keys)
    scores = board.score(made.rename(columns={"timestamp": board.time, "0.1": "low", "0.5": "median", "0.9": "high"}))
    own = psutil.Process()
    seconds = sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))
    print(json.dumps(scores | {"cpu_seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
