"""A warm start goes on from the model in service, or says why it cannot."""

import logging

import numpy as np
import pytest

from tests.support.stations import BAD, Snapshot, day, deliver, job_at, rows, train
from trainer import Job
from trainer.data.listing import list_files
from trainer.data.prepare import prepare
from trainer.runs import registry
from trainer.runs.run import Run
from trainer.runs.trained import Trained
from trainer.runs.warm_start import settle_preprocessing

COLUMNS = {"static": "station"}
WARM = BAD | {"warm_start": True}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    deliver(folder, "000.csv", rows(0, 120))
    summary = train(folder, "first", columns=COLUMNS, train={"warm_start": True})
    return Snapshot(folder), summary


@pytest.fixture
def place(first):
    return first[0].restored()


def began(place, **changes):
    """The warm start and the reason for a cold one that a run of this job would store."""
    job = job_at(place, **{"columns": COLUMNS, "train": WARM} | changes)
    run = Run(job.output, "next")
    settle_preprocessing(prepare(job), run)
    stored = run.need("preprocessing")
    return stored["warm_start"], stored["cold_start"]


def pretend_in_service(place, **changes):
    """As far as a warm start can tell, the first model was trained by this job."""
    job, run = job_at(place, **{"columns": COLUMNS} | changes), Run(str(place / "output"), "first")
    listing = list_files(job)
    run.write("job", {"job": job.model_dump(mode="json")})
    run.write("files", listing.to_json())
    (place / "output/runs/first/preprocessing.json").unlink()
    settle_preprocessing(prepare(job, listing), run)


def test_the_first_run_is_cold(first, place):
    assert (first[1]["warm_start"], first[1]["cold_start"]) == (None, "no model was in service")
    assert "cold start: no model was in service" in (place / "output/runs/first/report.html").read_text()


def test_it_keeps_the_weights_scalers_and_vocabularies(place):
    deliver(place, "120.csv", rows(120, 160, "ABCD").assign(heat=lambda table: table.heat + 1))
    summary = train(place, "warm", columns=COLUMNS, train=WARM)
    old, new = (Trained.load(Run(str(place / "output"), run_id)) for run_id in ("first", "warm"))
    assert (summary["warm_start"], summary["cold_start"]) == ("first", None)
    assert new.preprocessing.vocabularies == {"station": ["A", "B", "C"]}
    trained_on = rows(0, 100)
    assert new.preprocessing.scalers["features"].center == pytest.approx(trained_on[["rain", "heat"]].mean(), abs=1e-6)
    before, after = (each.run.read_weights() for each in (old, new))
    assert before.keys() == after.keys() != set()
    for name, value in before.items():
        np.testing.assert_allclose(after[name], value, atol=1e-6)
    compared = summary["promotion"]["compared"]
    assert compared["new"]["mse"] == pytest.approx(compared["current"]["mse"], rel=1e-4)


def test_a_warm_model_is_not_judged_on_what_its_parent_trained_on(place):
    """Had the short run started warm, the next would judge it on days 70 to 99, which the first model learnt."""
    short = train(place, "short", columns=COLUMNS, train=WARM, split={"end": day(70)}, promotion={"compare": False})
    assert (short["warm_start"], short["cold_start"]) == (None, "that model trained on examples that are now held out")
    assert registry.current(str(place / "output")).run_id == "short"
    assert short["test"]["mse"] > 5  # the first model's is below 1


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"dropout": 0.5}},
        {"train": WARM | {"loss": "mae", "batch_size": 8}},
        {"split": {"validation": "5d", "test": 0, "start": "50d"}},
        {"columns": COLUMNS | {"keep": "state", "fill": 2}},
    ],
)
def test_what_leaves_the_shapes_alone_stays_warm(place, change):
    assert began(place, **change) == ("first", None)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": {"units": 8}}, "model.units was 16, and is now 8"),
        ({"window": {"length": 4}}, "window.length was 3, and is now 4"),
        ({"columns": COLUMNS | {"features": ["heat", "rain"]}}, "columns.features was ['rain', 'heat'], and is now"),
        ({"scaling": {"method": "minmax"}}, "scaling.method was 'standard'"),
        ({"split": {"test": "11d"}}, "now held out"),
        ({"split": {"validation": 0, "test": 0, "end": day(90)}}, "now held out"),
    ],
)
def test_it_starts_cold_and_says_why(place, caplog, change, reason):
    with caplog.at_level(logging.WARNING):
        warm_start, cold_start = began(place, **change)
    assert warm_start is None
    assert reason in cold_start
    assert f"Starting cold, not from version 1: {cold_start}." in caplog.messages


def test_it_starts_cold_when_the_data_ends_before_the_old_training_part(place, tmp_path):
    deliver(tmp_path, "000.csv", rows(0, 90))
    assert "now held out" in began(place, data={"files": tmp_path / "data"}, split={"validation": 0, "test": 0})[1]


@pytest.mark.parametrize(("test", "warm_start"), [(0.1, "first"), (0.2, "first"), (0.3, None)])
def test_rows_stay_warm_unless_more_are_held_out(place, test, warm_start):
    pretend_in_service(place, window=None, split={"validation": 0.1, "test": 0.2})
    assert began(place, window=None, split={"validation": 0.1, "test": test})[0] == warm_start


def test_a_file_that_was_learnt_cannot_become_the_test_part(place):
    deliver(place, "more.csv", rows(0, 120, "D"))
    pretend_in_service(place, split={"validation": 0, "test": 0})
    held = {"validation": 0, "test": {"files": place / "data/more.csv"}}
    assert "now held out" in began(place, split=held)[1]


def test_a_new_class_starts_cold(place):
    columns = {"target": "state", "types": {"state": "category"}}
    pretend_in_service(place, columns=columns)
    deliver(place, "120.csv", rows(120, 160).assign(state=lambda table: table.state.mask(table.flow > 13, "flood")))
    assert began(place, columns=columns) == (None, "the target has a new class, 'flood'")


def test_naming_the_default_kind_changes_nothing(place):
    pretend_in_service(place, model={"kind": None})
    assert Job.model_validate(Run(str(place / "output"), "first").need("job")["job"]).model.kind is None
    assert began(place, model={"kind": "lstm"}) == ("first", None)
