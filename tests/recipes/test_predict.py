"""`predict`, against the summary's scores and the SavedModel fed raw values."""

import csv
import gzip
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.support import assert_close, log_lines, shardfit
from tests.support.stations import BAD, day, deliver, job_at, job_file, rows, train
from trainer import storage
from trainer.data.partition import layout
from trainer.errors import InputError
from trainer.recipes.predict import predict
from trainer.tensorflow_import import tf

SERIES = {"window": {"length": 3, "lead": 1, "horizon": 2}, "scaling": {"per_series": True}}
SHOPS = {
    "columns": {"series": ["region", "station"], "features": "flow", "known_future": "rain", "keep": ["step", "date"]},
    "window": {"length": 3, "lead": 1, "horizon": 2},
    "model": {"quantiles": [0.1, 0.9]},
}
ROWS = {
    "columns": {"series": None, "time": None, "target": "state", "types": {"state": "category"}, "keep": "note"},
    "window": None,
    "split": {"validation": 0.2, "test": 0.2},
}


class Model:
    """A trained job, and what it predicts."""

    def __init__(self, folder, table, **changes):
        deliver(folder, "all.csv", table)
        self.folder, self.table, self.changes = folder, table, changes
        self.summary = train(folder, "run", **changes)

    def write(self, name, given=None, part=None, **changes):
        files = []
        if given is not None:
            files = [str(self.folder / "given.csv")]
            given.to_csv(files[0], index=False)
        to = name if "://" in name else str(self.folder / name)
        left_out = str(self.folder / "left-out.csv")
        self.result = predict(job_at(self.folder, **self.changes | changes), to, files, part, left_out=left_out)
        return to

    def predict(self, given=None, part=None, **changes):
        return pd.read_csv(self.write("out.csv", given, part, **changes))

    def serve(self, **columns):
        model = tf.saved_model.load(str(self.folder / "output/models/1"))
        signature = model.signatures["serving_default"]
        specs = signature.structured_input_signature[1]
        outputs = signature(**{name: tf.constant(values, specs[name].dtype) for name, values in columns.items()})
        return {name: values.numpy() for name, values in outputs.items()}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("series"), rows(0, 80), **SERIES)


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    table = pd.concat([rows(0, 80, "AB").assign(region=region) for region in ("north", "=south")])
    return Model(tmp_path_factory.mktemp("shops"), table.assign(step="kept"), **SHOPS)


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("rows"), rows(0, 80).assign(note=[f"n{n}" for n in range(240)]), **ROWS)


def reasons(caplog):
    return [message for message in caplog.messages if message.startswith("No prediction")]


def test_the_test_part_gives_the_summarys_scores_and_the_saved_models_values(series):
    table, test = series.predict(part="test"), series.summary["test"]
    assert list(table) == ["series", "time", "step", "flow", "flow_actual"]
    assert len(table) == 2 * test["examples"] == series.result["rows"] == 2 * 3 * 9
    assert table.equals(table.sort_values(["series", "time", "step"]))
    assert metrics.mean_squared_error(table.flow_actual, table.flow) == pytest.approx(test["mse"], rel=1e-5)
    skills = [metrics.r2_score(own.flow_actual, own.flow) for _, own in table.groupby("series")]
    assert np.median(skills) == pytest.approx(test["median_nse"], rel=1e-4)
    assert pd.read_csv(series.folder / "output/runs/run/scores.csv").nse.tolist() == pytest.approx(skills, rel=1e-4)

    data = series.table.set_index(["station", "date"])
    assert table.flow_actual.tolist() == data.flow[list(zip(table.series, table.time, strict=True))].tolist()
    windows = [(name, data.loc[name][origin - 2 : origin + 1]) for name in "ABC" for origin in range(69, 78)]
    raw = {name: [window[name].tolist() for _, window in windows] for name in ("rain", "heat")}
    served = series.serve(station=[name for name, _ in windows], **raw)["flow"]
    for step in (1, 2):
        assert_close(table.flow[table.step == step], served[:, step - 1], 1e-5)


def test_each_series_last_window_needs_no_targets(series):
    given = pd.concat([rows(0, 80, "A"), rows(0, 50, "AB").query("station == 'B'"), rows(0, 3, "Z")])
    table = series.predict(given.drop(columns="flow").sample(frac=1, random_state=0))
    assert list(table) == ["series", "time", "step", "flow"]
    assert table.time.tolist() == [day(number) for number in (80, 81, 50, 51, 3, 4)]
    last = given.groupby("station").tail(3)
    served = series.serve(
        station=list("ABZ"), **{name: last[name].to_numpy().reshape(3, 3) for name in ("rain", "heat")}
    )
    assert_close(table.flow, served["flow"].ravel(), 1e-5)


def test_all_gives_the_whole_curve_with_or_without_targets(series):
    known, blind = series.predict(part="all"), series.predict(series.table.drop(columns="flow"), "all")
    assert blind.equals(known.drop(columns="flow_actual"))
    assert len(known) == 3 * 78 * 2
    assert set(known.time[known.flow_actual.isna()]) == {day(80), day(81)}
    test = series.predict(part="test")
    assert_close(known.merge(test[["series", "time", "step"]]), test, 1e-5)


def test_small_blocks_change_nothing(shops, monkeypatch):
    given = shops.table.assign(flow=shops.table.flow.where(shops.table.date < day(78)))
    expected = [shops.predict(given, part) for part in (None, "all")]
    monkeypatch.setattr(layout, "BLOCK_ROWS", 1)
    monkeypatch.setattr(layout, "PARTITION_ROWS", 40)
    for part, table in zip((None, "all"), expected, strict=True):
        assert_close(shops.predict(given, part), table, 1e-5)
        assert shops.result["not_predicted"] == 0


def test_what_is_left_out_is_logged_once_for_each_reason_and_can_be_listed(series, caplog):
    given = pd.concat([rows(0, 10, "ABC"), rows(0, 2, "DEFG")]).set_index(["station", "date"]).drop(("B", day(8)))
    given.loc[("C", day(7)), "heat"] = None
    assert series.predict(given.reset_index()).series.tolist() == ["A", "A"]
    assert series.result["not_predicted"] == 6
    assert reasons(caplog) == [
        "No prediction for 5 series ('B'; 'D'; 'E'; ...): fewer than the 3 consecutive rows that a window needs. "
        "Train with window.min_length: 1 to forecast from what there is.",
        "No prediction for 1 series ('C'): no value for 'heat'. "
        "Supply it, or train with window.min_length: 1, columns.fill or columns.defaults.",
    ]
    listed = pd.read_csv(series.folder / "left-out.csv").set_index("series").reason
    assert (sorted(listed.index), listed["C"]) == (list("BCDEFG"), "no value for 'heat'")


def test_the_known_future_quantiles_and_keys_of_several_columns(shops, caplog):
    given = pd.concat([rows(0, 12, "AB"), rows(0, 11, "C"), rows(0, 12, "D")], ignore_index=True)
    given = given.assign(region="north", step="s" + given.date, flow=given.flow.where(given.date < day(10)))
    given.loc[given.index[-1], "rain"] = None
    table = shops.predict(given)
    quantiles = ["flow:q0.1", "flow:q0.5", "flow:q0.9"]
    assert list(table) == ["region", "station", "time", "step", "flow", *quantiles, "step_", "date"]
    assert table.iloc[1, :4].tolist() == ["north", "A", day(11), 2]
    assert (set(table.step_), set(table.date)) == ({"s" + day(9)}, {day(9)})
    own = given[given.station == "A"]
    served = shops.serve(flow=[own.flow[7:10].tolist()], rain=[own.rain[7:12].tolist()])
    assert_close(table[quantiles][:2], served["flow_quantiles"][0], 1e-5)
    assert table.flow.equals(table["flow:q0.5"])
    lacks_value, lacks_rows = reasons(caplog)
    assert "'north/C'" in lacks_rows and "columns.known_future needs 'rain' for 2 more steps" in lacks_rows
    assert "'north/D'" in lacks_value and "no value for 'rain'" in lacks_value


def test_quantiles_give_the_summarys_scores(shops):
    table, test = shops.predict(part="test"), shops.summary["test"]
    losses = [metrics.mean_pinball_loss(table.flow_actual, table[f"flow:q{q}"], alpha=q) for q in (0.1, 0.5, 0.9)]
    assert np.mean(losses) == pytest.approx(test["pinball"], rel=1e-5)
    assert table.flow_actual.between(table["flow:q0.1"], table["flow:q0.9"]).mean() == pytest.approx(test["coverage"])
    assert set(table.region) == {"north", "'=south"}
    assert sorted(test["per_series"]) == ["=south/A", "=south/B", "north/A", "north/B"]


def test_rows_and_classes(classes):
    table, test = classes.predict(part="test"), classes.summary["test"]
    assert list(table) == ["file", "line", "state", "state_actual", "state:high", "state:low", "note"]
    assert (len(table), set(table.file)) == (test["examples"], {str(classes.folder / "data/all.csv")})
    assert metrics.accuracy_score(table.state_actual, table.state) == pytest.approx(test["accuracy"])
    assert metrics.roc_auc_score(table.state_actual == "low", table["state:low"]) == pytest.approx(
        test["auc"], abs=1e-3
    )
    source = classes.table.iloc[table.line - 2]
    assert (table.note.tolist(), table.state_actual.tolist()) == (source.note.tolist(), source.state.tolist())
    served = classes.serve(rain=source.rain.tolist(), heat=source.heat.tolist())
    np.testing.assert_allclose(table[["state:high", "state:low"]], served["state_shares"], atol=1e-6)
    assert table.state.tolist() == served["state"].astype(str).tolist()
    everything = classes.predict(part="all")
    assert everything.state_actual.tolist() == classes.table.state.tolist()


def test_every_row_is_predicted_or_accounted_for(classes, caplog):
    given = pd.DataFrame({"rain": [1, 1, None, None, None, 2], "heat": 0})
    table = classes.predict(given)
    assert (table.line.tolist(), classes.result["not_predicted"]) == ([2, 3, 7], 3)
    assert table.note.isna().all()
    [reason] = reasons(caplog)
    assert reason.startswith(f"No prediction for 3 rows ({classes.folder / 'given.csv'}, line 4; ")
    assert "no value for 'rain'." in reason
    assert sorted(pd.read_csv(classes.folder / "left-out.csv").line) == [4, 5, 6]


def test_columns_to_keep_can_be_added_after_training(series):
    table = series.predict(columns={"keep": ["state", "rain"]})
    last = series.table[series.table.date == day(79)]
    assert table[["state", "rain"]][::2].to_numpy().tolist() == last[["state", "rain"]].to_numpy().tolist()


def test_formulas_stay_text_in_csv_and_untouched_in_parquet(classes):
    notes = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "-5", 'a, "b"\nc', "河"]
    given = pd.DataFrame({"rain": 1.0, "heat": 0.0, "note": notes})
    with gzip.open(classes.write("out.csv.gz", given), "rt", encoding="utf-8", newline="") as file:
        written = [row["note"] for row in csv.DictReader(file)]
    assert written == ["'=1+1", "'+cmd", "'-2+3", "'@SUM(A1)", *notes[4:]]
    assert pd.read_parquet(classes.write("out.parquet", given)).note.tolist() == notes


def test_parquet_in_a_bucket(series, bucket):
    table = pd.read_parquet(io.BytesIO(storage.read(series.write(f"{bucket}/next.parquet"))))
    assert str(table.time[0]) == day(80)
    assert_close(table.flow, series.predict().flow, 1e-6)


def test_named_files_need_no_marker(series, tmp_path):
    deliver(tmp_path, "new.csv", rows(0, 5))
    job = job_at(series.folder, **SERIES, data={"ready_marker": "_SUCCESS"})
    assert predict(job, str(tmp_path / "out.csv"), [str(tmp_path / "data")])["rows"] == 6


@pytest.mark.parametrize(
    ("to", "given", "message"),
    [
        ("out.xlsx", None, "name a file that ends in .csv"),
        ("data/all.csv", None, "is one of the data files"),
        ("data/all.csv", rows(0, 5), "is one of the data files"),
        ("given.csv", rows(0, 5), "is one of the data files"),
        ("none.csv", rows(0, 5).drop(columns="heat"), "given.csv.*'heat'"),
        ("none.csv", rows(0, 2), "nothing to predict. No prediction for 3 series .* fewer than the 3 consecutive rows"),
        ("none.csv", rows(0, 5).assign(date=range(15)), "trained on times that are dates"),
    ],
)
def test_refusals(series, to, given, message):
    with pytest.raises(InputError, match=message):
        series.write(to, given)
    assert not (series.folder / "none.csv").exists()
    assert len(pd.read_csv(series.folder / "data/all.csv")) == 240


def test_a_model_must_exist(series, tmp_path):
    with pytest.raises(InputError, match="No model is in service"):
        predict(job_at(tmp_path), str(tmp_path / "out.csv"))
    with pytest.raises(InputError, match=r"There is no model at .*runs/other/model"):
        predict(job_at(series.folder), str(tmp_path / "out.csv"), run_id="other")


@pytest.mark.parametrize(
    ("times", "changes", "expected"),
    [
        (pd.date_range("2020-01-31", periods=60, freq="ME"), {}, "2025-01-31"),
        (pd.date_range(end="2024-03-01", periods=60, freq="h"), {}, "2024-03-01 01:00:00"),
        (pd.bdate_range(end="2024-03-01", periods=60), {"window": {"length": 1, "step": "observed"}}, "2024-03-04"),
        (None, {"columns": {"series": "_file", "time": None}}, "61"),
    ],
)
def test_the_time_predicted_on_each_kind_of_calendar(tmp_path, times, changes, expected):
    table = rows(0, 60, "A").assign(date=times)
    changes = {"window": {"length": 1}} | changes | {"split": {"validation": 0, "test": 0.2}, "train": BAD}
    model = Model(tmp_path, table, **changes | {"window": changes["window"] | {"lead": 1}})
    only_midnight = table[-1:] if ":" in expected else None
    assert pd.read_csv(model.write("next.csv", only_midnight), dtype=str).fillna("").time.tolist() == [expected]
    assert model.predict(part="all").flow_actual[:-1].tolist() == table.flow[1:].tolist()


@pytest.mark.slow
def test_train_predicts_from_the_model_in_service(series, tmp_path):
    shutil.copytree(series.folder / "output", tmp_path / "output")
    deliver(tmp_path, "all.csv", series.table)
    job = job_file(tmp_path, tmp_path, **SERIES, train=BAD)
    done = shardfit("train", job, "--run-id", "worse", "--predict-to", tmp_path / "{run_id}.csv")
    assert not json.loads(done.stdout)["promotion"]["promoted"]
    [warning] = (line["message"] for line in log_lines(done.stderr) if line["severity"] != "INFO")
    assert warning.startswith("The model loses to its baseline")
    assert_close(pd.read_csv(tmp_path / "worse.csv"), series.predict(), 1e-5)
    done = shardfit("predict", job, "--run-id", "worse", "--part", "test", "--to", "test.csv", cwd=tmp_path)
    assert json.loads(done.stdout) == {
        "to": str(tmp_path / "test.csv"),
        "rows": 54,
        "run_id": "worse",
        "not_predicted": 0,
        "warnings": [],
    }
