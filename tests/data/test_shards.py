"""Data in many shards gives what it gives in one, and no step of training or forecasting reads all the series."""

import io
import re
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, write_job
from tests.support.scoring import evaluate
from trainer import Job
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.data import advice
from trainer.data.cache import Cache
from trainer.data.listing import list_files
from trainer.data.partition import layout
from trainer.data.prepare import Prepared, prepare
from trainer.data.statistics import Statistics
from trainer.models.predictor import Predictor
from trainer.recipes.predict import predict
from trainer.runs.oddities import WatchedModel
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.scoring import scales, scorer
from trainer.serving.served import Served

DAYS = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
SECTIONS = {
    "data": {"static": "items.csv", "join": "plan.csv"},
    "columns": {"series": ["shop", "item"], "time": "day", "target": "sold", "features": "sold"}
    | {"static": ["size", "kind"], "known_future": "price", "types": {"kind": "category"}},
    "window": {"length": 10, "horizon": 3, "min_length": 1, "season": 7},
    "split": {"validation": "6steps", "test": "6steps"},
    "model": {"kind": "forecaster", "units": 4, "quantiles": [0.1, 0.9]},
    "forecast": {"totals": [[], ["shop"], ["kind"]]},
    "train": {"epochs": 1, "steps_per_epoch": 5, "refit": True},
}


def generated():
    """8 shops and 6 items. One series ends early, one begins late, one is misspelt, and shop 0 has a series of sums."""
    draw = np.random.RandomState(0)
    table = pd.MultiIndex.from_product(
        [[f"s{n}" for n in range(8)], list("abcdef"), DAYS], names=["shop", "item", "day"]
    )
    table = table.to_frame(index=False).assign(sold=draw.poisson(30, len(table)))
    table = table[~((table.shop + table["item"] == "s1a") & (table.day > DAYS[20]))]
    table = table[~((table.shop + table["item"] == "s2b") & (table.day < DAYS[57]))]
    table.loc[table.shop + table["item"] == "s3c", "shop"] = "S3"
    sums = table[table.shop == "s0"].groupby(["shop", "day"], as_index=False).sold.sum().assign(item="all")
    days = pd.date_range(DAYS[0], periods=63).strftime("%Y-%m-%d")
    plan = pd.concat([table, sums])[["shop", "item"]].drop_duplicates()
    plan = pd.concat([plan, pd.DataFrame({"shop": ["s4"], "item": ["new"]})]).merge(
        pd.Series(days, name="day"), "cross"
    )
    items = pd.DataFrame({"item": list("abcde"), "size": range(5), "kind": list("xxyyz")})
    plan["price"] = draw.rand(len(plan)).round(2)
    files = {"data/all.csv": pd.concat([table, sums]), "plan.csv": plan, "items.csv": items}
    return {name: rows.to_csv(index=False) for name, rows in files.items()}


@pytest.fixture
def many_shards(monkeypatch):
    monkeypatch.setattr(layout, "SHARD_SERIES", 7)
    return monkeypatch


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model that was trained in many shards, and how many shards' series were ever read at once."""
    job, in_hand = write_job(tmp_path_factory.mktemp("shards"), generated(), **SECTIONS), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "SHARD_SERIES", 7)
        for owner in (Prepared, Statistics):
            read = owner.series.func
            patch.setattr(owner.series, "func", lambda own, read=read: in_hand.append(len(own.shards)) or read(own))
        job = job.changed({"split.max_examples": 10})
        summaries = [trainer.train(job.changed({"train.seed": seed}), run_id=str(seed)) for seed in (0, 1)]
        trainer.predict(job)
    return job, summaries, in_hand


@pytest.mark.slow
def test_no_step_reads_the_series_of_more_than_a_few_shards(trained):
    _, summaries, in_hand = trained
    assert summaries[1]["promotion"]["compared"]["examples"] == summaries[1]["test"]["examples"] == 10
    assert summaries[1]["promotion"]["compared"]["new"]["mae"] == pytest.approx(summaries[1]["test"]["mae"], rel=1e-5)
    assert summaries[1]["drift"]["series_appeared"]["count"] == summaries[1]["drift"]["series_vanished"]["count"] == 0
    assert 1 <= max(in_hand) <= 3  # of 8: the report draws three series


@pytest.mark.slow
def test_shards_count_and_warn_alike(trained, many_shards):
    def facts():
        prepared = prepare(trained[0], list_files(trained[0]))
        return len(prepared.shards), prepared.row_counts, advice.warnings(prepared), prepared.of_totals.groups.ids

    many = facts()
    many_shards.undo()
    one = facts()
    assert (many[0], one[0]) == (8, 1)
    assert many[1:] == one[1:]
    assert all(word in " ".join(one[2]) for word in ("is a sum", "spelling", "no forecast for 1", "no row for 9 of"))


@pytest.mark.slow
@pytest.mark.parametrize(("part", "samples"), [(None, None), (None, 3), ("test", None), ("all", None)])
def test_shards_forecast_alike(trained, many_shards, tmp_path, caplog, part, samples):
    def forecast():
        caplog.clear()
        result = predict(trained[0], f"{tmp_path}/a.csv", part=part, left_out=f"{tmp_path}/b.csv", samples=samples)
        left_out = sorted((tmp_path / "b.csv").read_text().splitlines())
        return pd.read_csv(tmp_path / "a.csv"), result, left_out, sorted(caplog.messages)

    many = forecast()
    many_shards.undo()
    one = forecast()
    assert_close(many[0], one[0], 1e-5)
    assert many[1:] == one[1:]


@pytest.mark.slow
@pytest.mark.parametrize("kept", [1, 1000])
def test_shards_score_alike_whether_or_not_their_series_are_kept(trained, many_shards, kept):
    job = trained[0].changed({"split.max_examples": None})
    model = WatchedModel(Trained.load(Run(job.output, "0")))

    def scores():
        return evaluate(prepare(job), model, "test").summaries()

    many_shards.setattr(scorer, "_KEPT_SERIES", kept)
    many = scores()
    many_shards.undo()
    for ours, theirs in zip(many, scores(), strict=True):
        numbers = {name: each for name, each in theirs.items() if isinstance(each, int | float)}
        numbers = {name: each for name, each in numbers.items() if kept > 1 or not name.startswith("median")}
        assert {"mase", "scaled_mse", "examples"} < set(numbers)
        assert {name: ours[name] for name in numbers} == pytest.approx(numbers, rel=1e-5)
        for level, each in theirs["per_level"].items():
            assert ours["per_level"][level]["mae"] == pytest.approx(each["mae"], rel=1e-5)
        assert kept == 1 or ours["per_series"].keys() == theirs["per_series"].keys()


@pytest.mark.parametrize("seed", range(4))
def test_mase_divides_by_each_series_own_change_over_a_season_whatever_the_blocks(tmp_path, many_shards, seed):
    draw, days = np.random.RandomState(seed), pd.date_range("2020-01-01", periods=1100)
    table = pd.DataFrame({"id": np.repeat(range(20), 1100), "day": np.tile(days, 20)})
    table = table.assign(y=(50 + draw.randn(20, 1100).cumsum(1).ravel()).round(2))[draw.rand(len(table)) > 0.05]
    many_shards.setattr(layout, "PARTITION_ROWS", int(draw.choice([300, 2000, 100_000])))
    many_shards.setattr(layout, "BLOCK_ROWS", int(draw.choice([60, 8192])))
    job = write_job(
        tmp_path,
        {"data/a.csv": table.to_csv(index=False)},
        columns={"series": "id", "time": "day", "target": "y", "features": "y"},
        window={"length": 28, "season": 365} | ({"min_length": 1} if seed % 2 else {}),
        split={"test": str(days[1000].date())},
    )
    found = {}
    for shard in prepare(job).each_shard():
        found |= zip(map(int, shard.series.ids.to_pylist()), scales.basis(shard, "test").scales[:, 0], strict=True)
    wide = table.pivot(index="day", columns="id", values="y").reindex(days[:1000])
    assert found == pytest.approx(wide.diff(365).abs().mean().to_dict(), rel=1e-5)


def deliver(job, days):
    rows = pd.read_csv(io.StringIO(generated()["data/all.csv"]))
    rows.loc[rows.day == DAYS[58], "sold"] *= 4
    rows[rows.day <= DAYS[days - 1]].to_csv(Path(job.output).parent / "data/all.csv", index=False)


def copy_of(job, folder):
    shutil.copytree(Path(job.output).parent, folder)
    return Job.load(folder / "job.yaml")


@pytest.mark.slow
def test_shards_issue_and_track_alike_also_if_their_number_grows(trained, tmp_path, monkeypatch):
    def nights(name, shard_series):
        job, warnings = copy_of(trained[0], tmp_path / name), []
        for days, size in zip((57, 58, 60), shard_series, strict=True):
            monkeypatch.setattr(layout, "SHARD_SERIES", size)
            deliver(job, days)
            warnings += trainer.issue(job, force=True)["warnings"]
        tracked, archive = trainer.track(job), pd.read_parquet(f"{job.output}/forecasts")
        scores = {key: tracked[key] for key in ("issued", "baseline", "revision", "values")}
        said = [each.replace(str(tmp_path / name), "") for each in warnings]
        said = [re.sub(r"about \S+", "", each) for each in said]  # That factor is only about the median.
        return pd.json_normalize(scores).select_dtypes("number"), archive.select_dtypes("number"), said

    one = nights("one", [1000] * 3)
    assert one[0]["values.scored"][0] > one[0]["values.waiting"][0] > 0 < one[0]["issued.per_level.shop.mae"][0]
    assert DAYS[58] in " ".join(one[2])
    for name, sizes in {"many": [7] * 3, "growing": [1000, 28, 7]}.items():
        many = nights(name, sizes)
        assert_close(many[0][one[0].columns], one[0], 1e-4)
        assert_close(many[1], one[1], 1e-4)
        assert many[2] == one[2]


class Work:
    """Counts work by task, on one worker. What is done outside any task is done by the chief, or by all workers."""

    def __init__(self, patch):
        self.phases, self.serial, self._task = [], Counter(), None
        run, do = Team.run, Task.do

        def running(*given, **named):
            if self._task is None:
                self.phases.append([])
            return run(*given, **named)

        def doing(task):
            if (outer := self._task) is None:
                self._task = Counter()
                self.phases[-1].append(self._task)
            do(task)
            self._task = outer

        patch.setattr(Team, "run", running)
        patch.setattr(Task, "do", doing)
        self._count(patch, Cache, "block", "rows", len)
        for model in (Served, Predictor):
            self._count(patch, model, "__call__", "examples", lambda outputs: len(next(iter(outputs.values()))))

    def _count(self, patch, owner, name, unit, size):
        call = getattr(owner, name)

        def counted(*given, **named):
            result = call(*given, **named)
            (self.serial if self._task is None else self._task)[unit] += size(result)
            return result

        patch.setattr(owner, name, counted)

    def of_busiest(self, workers, unit):
        """Returns the sum over the phases of the busiest worker's count, if each task goes to the first who is free."""
        path = self.serial[unit]
        for tasks in self.phases:
            loads = [0] * workers
            for counts in tasks:
                loads[loads.index(min(loads))] += counts[unit]
            path += max(loads)
        return path


@pytest.mark.slow
def test_no_worker_of_four_has_much_more_than_its_share_of_a_night(trained, tmp_path, many_shards):
    job = copy_of(trained[0], tmp_path / "copy").changed({"split.max_examples": None, "model.kind": "auto"})
    job = job.changed({"model.effort": "quick"})
    deliver(job, 57)
    trainer.issue(job, force=True)
    deliver(job, 58)
    for command, most in ((trainer.train, 0.45), (partial(trainer.issue, force=True), 0.33)):
        with pytest.MonkeyPatch.context() as patch:
            work = Work(patch)
            command(job)
        for unit in ("rows", "examples"):
            assert 0 < work.of_busiest(4, unit) < most * work.of_busiest(1, unit), (command, unit, work.serial)
