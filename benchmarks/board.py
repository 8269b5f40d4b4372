"""These benchmarks measure untuned accuracy as a user gets it, by running `init`, `train` and `predict`."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import board_data
from benchmarks.board_data import DATA
from benchmarks.harness import Figures, peer, peers_python

_ETT = (
    "columns.target=[HUFL,HULL,MUFL,MULL,LUFL,LULL,OT] window.horizon=96 "
    "split.validation=2017-06-26 split.test=2017-10-24 split.end=2018-02-21 split.max_examples=2785"
)
_ADULT_NAMES = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,capital-gain,"
    "capital-loss,hours-per-week,native-country,income"
)
# The files, and what `init` is told: the target, the horizon, and a published protocol's parts.
PUBLIC = {
    "ETTh1": ("ett/ETTh1.csv", _ETT),
    "ETTh2": ("ett/ETTh2.csv", _ETT),
    "adult": (
        "adult/adult.data",
        f"data.names=[{_ADULT_NAMES}] columns.target=income data.comment='|' "
        f"split.test.files={DATA}/adult/adult.test columns.recode.income={{'<=50K.':'<=50K','>50K.':'>50K'}}",
    ),
    "titanic": ("titanic/train.csv", "columns.target=Survived"),
    "california_housing": ("california_housing/housing.csv", "columns.target=median_house_value"),
    "goodbooks": ("goodbooks/books.csv", "columns.target=average_rating"),
    "countries": ("countries/countries.csv", "columns.target=region"),
    "bike_sharing": ("bike_sharing/hour.csv", "columns.target=cnt window.horizon=24"),
    "air_quality_uci": ("air_quality_uci/AirQualityUCI.csv", "columns.target=CO(GT) window.horizon=24"),
    "beijing_pm25": ("beijing_pm25/*.csv", "columns.target=pm2.5 window.horizon=24"),
    "beijing_multisite": ("beijing_multisite/*.csv", "columns.target=PM2.5 window.horizon=24"),
    "camels_fr": ("camels_fr/basins/*.csv", "columns.target=Qmmd window.horizon=7"),
    "camels_us": ("camels_us/basins/*.csv", "columns.target=discharge_cfs window.horizon=7"),
}
_COMPARED = ("error", "cpu_seconds")
_SCORES = ("examples", "scaled_mse", "mae", "coverage", "auc", "accuracy")


def shardfit(*arguments: object) -> tuple[str, float]:
    """Run a shardfit command, and return its standard output and its CPU seconds."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    done = subprocess.run([sys.executable, "-m", "trainer", *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"shardfit {arguments[0]} failed.")
    return done.stdout, used() - before


def draft(folder: Path, files: Path, *settings: str) -> float:
    """Write the job that `init` drafts into the folder, and return its CPU seconds."""
    text, seconds = shardfit("init", files, *(f"--set={each}" for each in (*settings, f"output={folder}/output")))
    (folder / "job.yaml").write_text(text, encoding="utf-8")
    return seconds


def draft_and_train(folder: Path, files: Path, *settings: str) -> tuple[Figures, Figures]:
    """Draft a job and train it. Return its summary, and the blend's weights with each command's CPU seconds."""
    drafting = draft(folder, files, *settings)
    printed, training = shardfit("train", folder / "job.yaml")
    summary = json.loads(printed)
    weights = {each["model"]: each["weight"] for each in summary.get("leaderboard", ()) if each["weight"]}
    return summary, {"weights": weights, "init_cpu_seconds": drafting, "train_cpu_seconds": training}


def board(
    folder: Path, names: str = " ".join(board_data.BOARD), effort: str = "normal", peers: bool = True, back: int = 0
) -> Figures:
    """Score what `predict` writes for steps that were kept from the files. `back` moves that many horizons back."""
    figures = {}
    for name in names.split():
        chosen, own = board_data.load(name).earlier(back), folder / name
        own.mkdir()
        chosen.given.to_csv(own / "rows.csv", index=False)
        settings = (f"window.horizon={chosen.horizon}", f"columns.target={chosen.target}", f"model.effort={effort}")
        _, ours = draft_and_train(own, own / "rows.csv", *settings)
        _, ours["predict_cpu_seconds"] = shardfit("predict", own / "job.yaml", "--to", own / "forecast.csv")
        ours["cpu_seconds"] = sum(value for key, value in ours.items() if key.endswith("seconds"))
        target = chosen.target
        columns = {"time": chosen.time, f"{target}:q0.1": "low", target: "median", f"{target}:q0.9": "high"}
        columns |= {"series": chosen.series[0]} if len(chosen.series) == 1 else {}
        figures[name] = {"shardfit": chosen.score(pd.read_csv(own / "forecast.csv").rename(columns=columns)) | ours}
        if peers and peers_python() and not back:
            theirs = figures[name]["autogluon"] = peer("autogluon_blend.py", name, own / "autogluon")
            figures[name]["ratios"] = {key: figures[name]["shardfit"][key] / theirs[key] for key in _COMPARED}
    ratios = pd.DataFrame([each["ratios"] for each in figures.values() if "ratios" in each])
    return figures | ({"geometric means": np.exp(np.log(ratios).mean()).to_dict()} if len(ratios) else {})


def untuned(folder: Path, names: str = " ".join(PUBLIC), effort: str = "normal", most: int = 0) -> Figures:
    """Score a drafted job on each public set of examples/data, beside its baseline; with `most`, on a sample."""
    figures = {}
    for name in names.split():
        (files, settings), own = PUBLIC[name], folder / name
        own.mkdir()
        settings += f" split.max_examples={most}" if most else ""
        summary, ours = draft_and_train(own, DATA / files, *settings.split(), f"model.effort={effort}")
        scores = {
            part: {key: summary[part][key] for key in _SCORES if summary[part].get(key) is not None}
            for part in ("test", "baseline")
        }
        figures[name] = scores | ours
    return figures
