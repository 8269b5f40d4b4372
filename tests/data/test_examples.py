"""The right examples, however the rows are filed."""

import random

import numpy as np
import pytest

from tests.support import NO_SPLIT, oracle, write_job
from trainer.data.order import Order
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.features import preprocessing
from trainer.forecasts import origins
from trainer.formats import SEPARATOR
from trainer.pipeline import stream
from trainer.pipeline.gather import choosing, scan
from trainer.pipeline.views import REAL, SERIES, RawView, ScaledView
from trainer.recipes.preview import preview


def prepared_of(job):
    return prepare(job)


def in_order(examples):
    return sorted(examples, key=lambda example: (str(example["series"]), example["time"]))


def cells(values):
    """As lists that can be sorted and compared: -9 for NaN and None."""
    return np.nan_to_num(np.array(values, float), nan=-9).tolist()


@pytest.fixture
def small_blocks(monkeypatch):
    def cut(seed):
        draw = random.Random(seed)
        monkeypatch.setattr(layout, "PARTITION_ROWS", draw.choice([8, 30, 100, 1 << 19]))
        monkeypatch.setattr(layout, "BLOCK_ROWS", draw.choice([1, 7, 25, 8192]))

    return cut


@pytest.mark.parametrize(("seed", "masked"), [(seed, seed >= 120) for seed in range(180)])
def test_examples_equal_the_oracles_in_any_filing(tmp_path, small_blocks, seed, masked):
    world = oracle.random_world(seed, masked)
    files, data = oracle.filed(world, seed)
    small_blocks(seed)
    job = write_job(tmp_path, files, **world.settings | {"data": data})
    expected, dropped = oracle.examples(world)
    account = prepared_of(job).row_counts
    assert account["examples"] == {part: len(examples) for part, examples in expected.items()}
    assert account["dropped"] == dropped
    for part, examples in expected.items():
        if examples:
            assert in_order(preview(job, part, limit=0)) == in_order(examples)
    used = sum(account["examples"].values()) + sum(dropped.values()) + account["lead_in_rows"] - account["absent_ends"]
    assert account["rows"] + account["filled"]["rows"] - account["duplicate_rows"] == used


@pytest.mark.parametrize("seed", range(200, 228))
def test_training_batches_are_the_oracles_and_the_same_in_any_filing(tmp_path, small_blocks, monkeypatch, seed):
    world = oracle.random_world(seed, masked=seed >= 220)
    expected = oracle.examples(world)[0]["train"]
    small_blocks(seed)
    monkeypatch.setattr(stream, "RESIDENT_BLOCKS", 3)
    epochs = []
    for filing in range(3):
        files, data = oracle.filed(world, seed + filing, repeats=False)
        job = write_job(tmp_path / str(filing), files, **world.settings | {"data": data}, scaling={"method": "none"})
        prepared = prepared_of(job)
        order = Order(prepared.counts("train"), batch=5, seed=1)
        view = ScaledView(prepared, preprocessing.fit(prepared))
        batch = stream.Stream(prepared, view, "train", order).take(range(order.steps), range(5))
        real = batch[REAL] > 0
        epochs.append(list(zip(cells(batch["features"][real, :, 0]), cells(batch["target"][real, :, -1]), strict=True)))
    assert epochs[0] == epochs[1] == epochs[2]
    assert sorted(epochs[0]) == sorted((cells(each["inputs"]["a"]), cells(each["target"]["y"])) for each in expected)


@pytest.mark.parametrize("seed", range(300, 330))
def test_each_live_series_is_forecast_once_from_the_datas_end(tmp_path, small_blocks, seed):
    world = oracle.random_world(seed, masked=True)
    world.settings["columns"] |= {"fill": {}, "defaults": {}}
    files, data = oracle.filed(world, seed)
    small_blocks(seed)
    job = write_job(tmp_path, files, **world.settings | {"data": data, "split": NO_SPLIT})
    prepared = prepared_of(job)
    chooser = origins.chooser(prepared, None)
    found = [
        (tuple(prepared.series.ids[series].as_py().split(SEPARATOR)), cells(window))
        for batch in scan(RawView(prepared), choosing(prepared, chooser.blocks, chooser.choose))
        for series, window in zip(batch[SERIES], batch["v:a"], strict=True)
    ]
    assert sorted(found) == sorted((series, cells(window)) for series, window in oracle.last_windows(world).items())
    assert chooser.coverage().count() == len(prepared.series) - len(found)


def windows(job):
    return [(each["inputs"]["y"], each["target"]["y"]) for each in preview(job, limit=0)]


def test_no_window_crosses_two_series(tmp_path):
    files = {"data/a.csv": "id,t,y\nA,1,1\nA,2,2\nA,3,3\nB,4,10\nB,5,20\nB,6,30"}
    columns = {"series": "id", "time": "t", "target": "y", "features": "y"}
    job = write_job(tmp_path, files, columns=columns, window={"length": 2}, split=NO_SPLIT)
    assert windows(job) == [([1, 2], [3]), ([10, 20], [30])]


def test_the_label_is_the_next_step(tmp_path):
    files = {"data/a.csv": "t,y\n1,10\n2,20\n3,30\n4,40\n5,50\n6,60"}
    columns = {"time": "t", "target": "y", "features": "y"}
    job = write_job(tmp_path, files, columns=columns, window={"length": 3}, split=NO_SPLIT)
    assert windows(job) == [([10, 20, 30], [40]), ([20, 30, 40], [50]), ([30, 40, 50], [60])]


def test_without_a_time_windows_stay_inside_their_file(tmp_path):
    files = {"data/a.csv": "y\n1\n2\n3", "data/b.csv": "y\n10\n20\n30\n40"}
    job = write_job(tmp_path, files, columns={"target": "y", "features": "y"}, window={"length": 2}, split=NO_SPLIT)
    assert windows(job) == [([1, 2], [3]), ([10, 20], [30]), ([20, 30], [40])]


def test_every_numeric_marker_means_missing(tmp_path):
    files = {"data/a.csv": "t,q\n1,4\n2,-9999\n3,-999999\n4,-2\n5,-9999.0\n6,10"}
    data, columns = {"missing": [-9999, -999999]}, {"target": "q", "features": "t"}
    job = write_job(tmp_path, files, data=data, columns=columns, split=NO_SPLIT)
    assert sorted(each["target"]["q"] for each in preview(job, limit=0)) == [-2, 4, 10]
    assert prepared_of(job).row_counts["dropped"]["missing"] == 3


def test_static_attributes_go_by_id_and_ids_keep_their_zeros(tmp_path):
    files = {"data/a.csv": "id,t,y\n010,1,5\n007,1,6\n7,1,8", "areas.csv": "id,area\n7,300\n010,100\n007,200"}
    columns = {"series": "id", "time": "t", "target": "y", "static": "area"}
    job = write_job(tmp_path, files, data={"static": "areas.csv"}, columns=columns, split=NO_SPLIT)
    areas = {each["series"]: each["inputs"]["area"] for each in preview(job, limit=0)}
    assert areas == {"010": 100, "007": 200, "7": 300}


def test_a_marker_may_follow_a_space(tmp_path):
    files = {"data/a.csv": "site, level\np, 1.5\nq, NA\nr,NA\ns, 4.5"}
    columns = {"target": "level", "features": "site", "types": {"site": "category"}}
    prepared = prepared_of(write_job(tmp_path, files, columns=columns, split=NO_SPLIT))
    assert (prepared.row_counts["rows"], prepared.row_counts["dropped"]["missing"]) == (4, 2)
    assert preprocessing.fit(prepared).scalers["target"].center == [3]


def daily(days, sites="a", first=0):
    start = np.datetime64("2020-01-01")
    return "site,day,y\n" + "".join(f"{site},{start + t},{t}\n" for site in sites for t in range(first, first + days))


DAILY = {"columns": {"series": "site", "time": "day", "target": "y", "features": "y"}, "window": {"length": 2}}


@pytest.mark.parametrize(
    ("split", "spans"),
    [
        ({"validation": 0.2, "test": 0.1}, [(2, 69), (70, 89), (90, 99)]),
        ({"validation": "2w", "test": "7d"}, [(2, 78), (79, 92), (93, 99)]),
        ({"validation": "2020-02-01", "test": "1mo", "end": "2020-04-01"}, [(2, 30), (31, 59), (60, 90)]),
        ({"start": "50d", "validation": "5steps", "test": 0.1}, [(52, 89), (90, 94), (95, 99)]),
    ],
)
def test_parts_by_share_duration_and_first_time(tmp_path, small_blocks, split, spans):
    small_blocks(1)
    job = write_job(tmp_path, {"data/a.csv": daily(100, "ab")}, **DAILY, split=split)
    for part, (first, last) in zip(("train", "validation", "test"), spans, strict=True):
        targets = sorted(each["target"]["y"][0] for each in preview(job, part, limit=0))
        assert targets == sorted(2 * list(range(first, last + 1)))
    scaler = preprocessing.fit(prepared_of(job)).scalers["target"]
    training_rows = np.arange(spans[0][0] - 2, spans[0][1] + 1)
    assert (scaler.center[0], scaler.scale[0]) == pytest.approx((training_rows.mean(), training_rows.std()))


def test_a_part_given_as_files_may_look_back_into_training(tmp_path):
    files = {"data/a.csv": daily(10), "held/a.csv": daily(3, first=10)}
    job = write_job(tmp_path, files, **DAILY, split={"validation": 0, "test": {"files": "held"}})
    assert [each["target"]["y"] for each in preview(job, "test")] == [[10], [11], [12]]
    assert max(target for _, [target] in windows(job)) == 9


def test_held_out_series_are_whole_and_nothing_of_theirs_is_in_the_scalers(tmp_path):
    files = {f"data/{site}.csv": daily(10, [f"s{site}"], first=10 * site) for site in range(40)}
    job = write_job(tmp_path, files, **DAILY, split={"by": "site", "validation": 0.2, "test": 0.2})
    sites = {part: {each["series"] for each in preview(job, part, 0)} for part in ("train", "validation", "test")}
    assert sum(map(len, sites.values())) == len(set.union(*sites.values())) == 40
    trained = [10 * int(site[1:]) + t for site in sites["train"] for t in range(10)]
    assert preprocessing.fit(prepared_of(job)).scalers["features"].center[0] == pytest.approx(np.mean(trained))


def test_a_row_keeps_its_part_when_files_are_added_or_cut_anew(tmp_path, small_blocks):
    rows = [f"{x % 300},{x % 300 % 7}\n" for x in range(600)]  # each row twice

    def parts(name, shards):
        files = {f"data/{index}.csv": "x,y\n" + "".join(shard) for index, shard in enumerate(shards)}
        job = write_job(tmp_path / name, files, columns={"target": "y", "features": "x"})
        found = {
            part: [each["inputs"]["x"] for each in preview(job, part, 0)] for part in ("train", "validation", "test")
        }
        return {part: sorted(x for x in values if x < 300) for part, values in found.items()}

    whole = parts("whole", [rows])
    small_blocks(2)
    random.Random(0).shuffle(rows)
    assert parts("cut", [rows[:50], rows[50:], [f"{x},1\n" for x in range(300, 500)]]) == whole
    assert [len(each) for each in whole.values()] == pytest.approx([420, 90, 90], abs=30)
