"""Generated daily sales of shops: 50 to 200 a day, half as high again at weekends, with 5 % noise."""

import numpy as np
import pandas as pd


def shops(count, days, seed=0):
    """A frame of `shop`, `day` and `sales`, from Monday 2024-01-01 on. More days leave the earlier ones as they are."""
    dates = pd.date_range("2024-01-01", periods=days)
    frames = []
    for shop in range(count):
        draw = np.random.RandomState([seed, shop])
        usual = draw.uniform(50, 200) * np.where(dates.day_of_week >= 5, 1.5, 1)
        sales = (usual * (1 + 0.05 * draw.randn(days))).round(2)
        frames.append(pd.DataFrame({"shop": f"s{shop:02d}", "day": dates, "sales": sales}))
    return pd.concat(frames, ignore_index=True)


def log_of(count, days):
    """The same columns with a row for each sale of 1 to 3, between 8 and 20 o'clock: 25 rows a shop on a weekday."""
    draw, dates = np.random.RandomState(0), pd.date_range("2024-01-01", periods=days)
    rows = pd.DataFrame({"shop": np.tile([f"s{shop:02d}" for shop in range(count)], days), "day": dates.repeat(count)})
    rows = rows.loc[rows.index.repeat(draw.poisson(np.where(rows.day.dt.day_of_week >= 5, 37, 25)))]
    minutes = pd.to_timedelta(draw.randint(8 * 60, 20 * 60, len(rows)), "min")
    return rows.assign(day=rows.day + minutes.to_numpy(), sales=draw.randint(1, 4, len(rows))).reset_index(drop=True)
