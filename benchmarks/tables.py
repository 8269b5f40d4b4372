"""These benchmarks score a drafted classifier's probabilities beside scikit-learn's, and a simulation of rivers."""

from pathlib import Path

import pandas as pd
import yaml
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from benchmarks.board import PUBLIC, draft_and_train, shardfit
from benchmarks.board_data import DATA
from benchmarks.harness import Figures


def probabilities(folder: Path, effort: str = "normal") -> Figures:
    """Measure the model in service on the published test part of `adult`, which it has not learnt from."""
    files, settings = PUBLIC["adult"]
    given = [each for each in settings.split() if not each.startswith("split.test")]
    _, cost = draft_and_train(folder, DATA / files, *given, f"model.effort={effort}")
    shardfit("predict", folder / "job.yaml", "--input", DATA / "adult/adult.test", "--to", folder / "found.csv")
    names = yaml.safe_load((folder / "job.yaml").read_text())["data"]["names"]
    parts = [
        pd.read_csv(DATA / "adult" / name, names=names, comment="|", skipinitialspace=True)
        for name in ("adult.data", "adult.test")
    ]
    rows = pd.concat(parts)
    rich, cut = rows.pop("income").str.startswith(">").to_numpy(), len(parts[0])
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    found = {
        "shardfit": pd.read_csv(folder / "found.csv")["income:>50K"].to_numpy(),
        "scikit-learn": HistGradientBoostingClassifier(random_state=0)
        .fit(rows[:cut], rich[:cut])
        .predict_proba(rows[cut:])[:, 1],
    }

    def scores(shares: "pd.Series[float]") -> Figures:
        gaps = shares - rich[cut:]
        return {
            "log_loss": log_loss(rich[cut:], shares),
            "largest gap in a tenth of the rows": gaps.groupby(pd.qcut(shares.rank(method="first"), 10))
            .mean()
            .abs()
            .max(),
            "largest gap in a tenth of 0 to 1": gaps.groupby((10 * shares).clip(upper=9).astype(int))
            .mean()
            .abs()
            .max(),
        }

    return {name: scores(pd.Series(shares)) for name, shares in found.items()} | cost


def simulation(folder: Path, effort: str = "normal") -> Figures:
    """Measure a drafted job of flow from weather, with the parts of examples/rivers.yaml."""
    settings = (
        f"data.static={DATA}/camels_fr/attributes.csv columns.target=Qmmd window.lead=0 model.effort={effort} "
        "split.validation=2011-01-01 split.test=2014-01-01"
    )
    summary, cost = draft_and_train(folder, DATA / "camels_fr/basins/*.csv", *settings.split())
    return {name: summary["test"][name] for name in ("examples", "median_nse", "median_kge")} | cost
