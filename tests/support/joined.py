"""These are generated sales, with the tables that a job joins to them."""

import numpy as np
import pandas as pd

DAYS = pd.date_range("2024-01-01", periods=70)


def crossed(**columns):
    return pd.MultiIndex.from_product(columns.values(), names=columns).to_frame(index=False)


def world(seed=0):
    draw, shops, items = np.random.default_rng(seed), ["n", "s", "w"], ["x", "z"]

    def drawn(table, *names):
        return table.assign(**{name: draw.integers(1, 99, len(table)).astype(float) for name in names})

    return {
        "data/0.csv": drawn(crossed(shop=shops, item=items, t=DAYS[:60]), "y"),
        "shops.csv": drawn(crossed(shop=shops), "area"),
        "items.csv": pd.DataFrame({"item": items, "kind": ["food", "toys"]}),
        "weather/0.csv": drawn(crossed(shop=shops, t=DAYS), "rain", "wind"),
        "prices/0.csv": drawn(crossed(shop=shops, item=items, t=DAYS[:62]), "price"),
        "feasts.csv": drawn(crossed(t=DAYS), "feast"),
    }
