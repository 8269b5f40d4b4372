"""`issued.py ARCHIVE SALES LAST SEASON` scores the archive of the pasta forecasts with utilsforecast."""

import json
import sys

import numpy as np
import pandas as pd
from utilsforecast import losses

sales = pd.read_csv(sys.argv[2], parse_dates=["date"]).rename(columns={"item": "unique_id", "date": "ds", "qty": "y"})
sales = sales.loc[sales.ds <= sys.argv[3], ["unique_id", "ds", "y"]]
rows = pd.read_parquet(sys.argv[1]).rename(columns={"series": "unique_id", "qty": "ours"})
rows = rows.assign(ds=pd.to_datetime(rows.time), ours=rows.ours.astype(float)).merge(sales)
pooled, levels = rows.assign(unique_id="all"), [0.1, 0.5, 0.9]
scores = {name: getattr(losses, name)(pooled, ["ours"]).ours[0] for name in ("mae", "mse", "bias")}
scores["pinball"] = losses.mqloss(pooled, {"ours": [f"qty:q{each}" for each in levels]}, np.array(levels)).ours[0]
banded = pooled.rename(columns={"qty:q0.1": "ours-lo-80", "qty:q0.9": "ours-hi-80"})
scores["coverage"] = losses.coverage(banded, ["ours"], 80).ours[0]

# utilsforecast counts a season in rows, so the days on which the shop was closed get an empty one.
days = sales.pivot(index="ds", columns="unique_id", values="y").asfreq("D").melt(value_name="y", ignore_index=False)
days, by_origin = days.reset_index(), []
for origin, own in rows.groupby("origin_time"):
    scaled = losses.mase(own, ["ours"], int(sys.argv[4]), days[days.ds <= pd.Timestamp(origin)])
    by_origin.append(scaled.assign(n=scaled.unique_id.map(own.unique_id.value_counts())))
sums = pd.concat(by_origin).eval("ours = ours * n").groupby("unique_id").sum()
scores["mase"] = (sums.ours / sums.n).mean()
print(json.dumps({name: float(score) for name, score in scores.items()}))
