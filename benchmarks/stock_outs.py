"""This benchmark gives the pasta sales generated stock-outs, and scores the two weeks after each on the real sales."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.board_data import DATA
from benchmarks.harness import Figures, isolated

_HORIZON, _LAST = 14, "2018-12-29"
_EVERY, _SHARE, _DAYS = 15, 0.15, (3, 14)  # Each so many days, a stock-out of that share of the items ends.
_WAYS = ("no stock-outs", "columns.available", "zeros as they are")


def _with_stock_outs(sales: pd.DataFrame, last_origin: pd.Timestamp) -> pd.DataFrame:
    """Return the sales with `in_stock`, and with `is_back` on the last day of each stock-out."""
    period, before_end = np.divmod((last_origin - sales["date"]).dt.days.to_numpy(), _EVERY)
    period, items = period - period.min(), sales["item"].factorize()[0]
    draw, shape = np.random.RandomState(0), (items.max() + 1, period.max() + 1)
    lengths = np.where(draw.rand(*shape) < _SHARE, draw.randint(_DAYS[0], _DAYS[1] + 1, shape), 0)[items, period]
    return sales.assign(in_stock=(before_end >= lengths).astype(int), is_back=(before_end == 0) & (lengths > 0))


def _as_known(sales: pd.DataFrame, origin: pd.Timestamp, way: str) -> pd.DataFrame:
    """Return the rows up to an origin, and the plan after it, which foresees no stock-out."""
    rows = sales[sales["date"] <= origin + pd.Timedelta(days=_HORIZON)]
    is_past = rows["date"] <= origin
    sold = rows["qty"] if way == "no stock-outs" else rows["qty"] * rows["in_stock"]
    rows = rows.assign(qty=sold.where(is_past), in_stock=rows["in_stock"].where(is_past, 1))
    return rows[["item", "date", "qty", "promo", *(["in_stock"] if way == "columns.available" else [])]]


def _scores(folder: Path, sales: pd.DataFrame, origins: list[pd.Timestamp], way: str, effort: str) -> Figures:
    import trainer

    columns = {"series": "item", "time": "date", "target": "qty"}
    columns |= {"available": "in_stock"} if way == "columns.available" else {}
    job = {"columns": columns, "window": {"horizon": _HORIZON}, "model": {"effort": effort}, "output": str(folder)}
    trainer.train(job, source=_as_known(sales, origins[0], way))
    forecasts = []
    for origin in origins:
        back = sales["item"][sales["is_back"] & (sales["date"] == origin)]
        known = _as_known(sales, origin, way)
        forecasts.append(trainer.predict(job, known[known["item"].isin(back)]))
    both = pd.concat(forecasts).merge(sales, on=["item", "date"], suffixes=("", "_sold"))
    return {
        "stock-outs": sum(each["item"].nunique() for each in forecasts),
        "mae": (both["qty"] - both["qty_sold"]).abs().mean(),
        "means over the truth": both["qty:mean"].sum() / both["qty_sold"].sum(),
        "cover": both["qty_sold"].between(both["qty:q0.1"], both["qty:q0.9"]).mean(),
    }


def measure(
    folder: Path, effort: str = "quick", origins: int = 24, back: int = 0, data: str = str(DATA / "pasta/pasta.csv")
) -> Figures:
    """Score a drafted job without stock-outs, and with them in both ways. `back` goes that many years earlier."""
    if not os.path.exists(data):
        return {"skipped": f"{data} is absent; name the pasta sales with stock-outs:data=FILE"}
    last_origin = pd.Timestamp(_LAST) - pd.Timedelta(days=_HORIZON + 365 * back)
    sales = _with_stock_outs(pd.read_csv(data, parse_dates=["date"]), last_origin)
    times = pd.date_range(end=last_origin, periods=origins, freq=f"{_EVERY}D")
    open_days = list(times[times.isin(sales["date"])])
    figures = {way: isolated(_scores, folder / str(at), sales, open_days, way, effort) for at, way in enumerate(_WAYS)}
    return {
        way: each | {"mae over that without": each["mae"] / figures[_WAYS[0]]["mae"]} for way, each in figures.items()
    }
