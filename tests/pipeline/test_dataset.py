"""`trainer.dataset`: mixed columns, lists and scaling, from files and from Python, against pandas and scikit-learn."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import trainer
from tests.support import NO_SPLIT, write_job
from trainer import InputError, Job
from trainer.recipes.convert import convert
from trainer.recipes.preview import preview
from trainer.tensorflow_import import keras, tf

IN_ORDER = {"shuffle": False, "batch_size": 1000}
UNSEEN, MISSING = 0, 1


def whole(job, part="train", **options):
    """The one batch that holds a whole part."""
    [batch] = trainer.dataset(job, part, **options)
    return batch


def by_target(job, part="train", **options):
    """A row job's inputs, ordered by the target."""
    inputs, target = whole(job, part, **options)
    return {name: tf.gather(values, np.argsort(target[:, 0])) for name, values in inputs.items()}


def table(rows=60):
    random = np.random.default_rng(0)
    return pd.DataFrame({"a": random.normal(5, 2, rows), "b": random.gamma(2, 30, rows), "y": np.arange(rows) * 1.0})


def test_vocabularies_come_from_the_training_part_and_are_capped():
    words = ["b", "a", "b", "c", "a", "b", "late", "late", "late", "late", None, "a"]
    source = {"t": range(12), "y": np.arange(12.0), "past": words, "kind": words, "plan": words}
    columns = {"time": "t", "target": "y", "features": "past", "static": "kind", "known_future": "plan"}
    columns |= {"types": dict.fromkeys(["past", "kind", "plan"], "category"), "max_categories": 2}
    job = Job(columns=columns, window={"length": 2}, split={"validation": 0, "test": 6}, train=IN_ORDER)
    codes = np.array([2, 3, 2, UNSEEN, 3, 2, UNSEEN, UNSEEN, UNSEEN, UNSEEN, MISSING, 3])
    for part, ends in (("train", range(1, 5)), ("test", range(5, 11))):
        inputs, _ = whole(job, part, source=source)
        assert inputs["past"].numpy().tolist() == [list(codes[end - 1 : end + 1]) for end in ends]
        assert inputs["kind"].numpy().tolist() == [codes[end] for end in ends]
        assert inputs["plan"].numpy().tolist() == [list(codes[end - 1 : end + 2]) for end in ends]


def test_defaults_recode_and_keep(tmp_path):
    text = "id,size,colour,y,junk\n007,small,red,1,x\n008,,Red,2,[\n009,3,,3,\n010,-1,dark\u00a0red,4,\n"
    columns = {
        "target": "y",
        "features": ["size", "colour"],
        "keep": "id",
        "types": {"colour": "category"},
        "recode": {"size": {"small": 1}, "colour": {"Red": "red"}},
        "defaults": {"size": 9, "colour": "grey"},
    }
    job = write_job(tmp_path, {"data/a.csv": text}, data={"missing": -1}, columns=columns, split=NO_SPLIT)
    assert {each["keep"]["id"]: list(each["inputs"].values()) for each in preview(job, limit=0)} == {
        "007": [1, "red"],
        "008": [9, "red"],
        "009": [3, "grey"],
        "010": [9, "dark red"],
    }
    assert set(next(iter(trainer.dataset(job)))[0]) == {"features", "colour"}


def test_text_in_a_number_column_gets_the_line_to_add():
    with pytest.raises(InputError, match=r"columns.types: \{colour: category\}"):
        trainer.dataset(Job(columns={"target": "y", "features": "colour"}), source={"colour": ["red"], "y": [1]})


def test_uneven_lists_are_ragged_and_padding_is_no_value(tmp_path):
    from trainer.models.encoding import ListSummary

    text = "y,values,tags\n1,4|0,p|q\n2,4,\n3,1|2|6,q\n4,,q|q\n"
    columns = {"target": "y", "features": ["values", "tags"]}
    columns["types"] = {"values": "number_list", "tags": "category_list"}
    sections = {"split": NO_SPLIT, "scaling": {"method": "none"}, "data": {"list_separator": "|"}}
    inputs = by_target(write_job(tmp_path, {"data/a.csv": text}, columns=columns, **sections))
    assert inputs["values"].to_list() == [[4, 0], [4], [1, 2, 6], []]
    assert inputs["tags"].to_list() == [[3, 2], [], [2], [2, 2]]
    length, mean, least, greatest = ListSummary(None)(inputs["values"]).numpy().T
    np.testing.assert_allclose(np.expm1(length), [2, 1, 3, 0], rtol=1e-6)
    assert (list(mean), list(least), list(greatest)) == ([2, 4, 3, 0], [0, 4, 1, 0], [4, 4, 6, 0])


def test_lists_over_a_window_are_scaled_by_their_items():
    lists = [[1, 2], [], [3], [4, 5, 6]]
    columns = {"target": "y", "features": "x", "types": {"x": "number_list"}}
    job = Job(columns=columns, window={"length": 2, "lead": 0}, split=NO_SPLIT, train=IN_ORDER)
    inputs, _ = whole(job, source={"x": lists, "y": range(4)})
    items = np.arange(1, 7)
    assert inputs["x"].shape[:2] == (3, 2)
    assert inputs["x"].row_lengths(2).to_list() == [[2, 0], [0, 1], [1, 3]]
    expected = (np.array([1, 2, 3, 3, 4, 5, 6]) - items.mean()) / items.std()
    np.testing.assert_allclose(inputs["x"].flat_values, expected, rtol=1e-5)


@pytest.mark.parametrize("window", [None, {"length": 3}])
def test_csv_tfrecord_and_parquet_give_the_same_examples(tmp_path, window):
    frame = table(40).astype("float32")
    frame["day"] = np.tile(pd.date_range("2020-01-01", periods=20).date, 2)
    frame["site"] = np.repeat(["007", "7"], 20)
    frame["kind"] = np.resize(["NA", "é", None], 40)
    frame["scores"] = [[0.5, 0.0, 2.0][: row % 4] for row in range(40)]
    frame["tags"] = [["p", "q r"][: row % 3] for row in range(40)]
    frame.loc[5, "a"] = np.nan
    columns = {"series": "site", "time": "day", "target": "y", "features": ["a", "kind", "scores", "tags"]}
    columns["types"] = {"kind": "category", "scores": "number_list", "tags": "category_list"}
    job = write_job(tmp_path, {"data/a.csv": frame.to_csv(index=False)}, columns=columns, window=window)
    frame.to_parquet(tmp_path / "a.parquet")
    convert(job, str(tmp_path / "records"))

    def examples(files):
        job = Job.load(tmp_path / "job.yaml", [f"data.files={files}"])
        return [list(preview(job, part, limit=0)) for part in ("train", "validation", "test")]

    from_csv = examples("data")
    assert sum(map(len, from_csv)) == (31 if window else 39)
    assert examples("records") == from_csv
    assert examples("a.parquet") == from_csv


SOURCES = {
    "frame": lambda frame: frame,
    "dict": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "arrays": lambda frame: (frame[["b", "a"]].to_numpy(), frame["y"].to_numpy()),
    "dicts": lambda frame: lambda: iter(frame.to_dict("records")),
    "pairs": lambda frame: lambda: (((row.b, row.a), row.y) for row in frame.itertuples()),
    "frames": lambda frame: lambda: (frame[start : start + 7] for start in range(0, len(frame), 7)),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_source_gives_the_scaled_rows(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = Job(columns={"target": "y", "features": ["b", "a"]}, split=NO_SPLIT)
    expected = StandardScaler().fit_transform(table()[["b", "a"]])
    np.testing.assert_allclose(by_target(job, source=SOURCES[kind](table()))["features"], expected, atol=1e-5)
    assert list(tmp_path.iterdir()) == []


def test_it_is_an_ordinary_dataset_shuffled_anew_on_each_pass():
    job = Job(
        columns={"target": "y", "features": "a"}, split=NO_SPLIT, scaling={"method": "none"}, train={"batch_size": 25}
    )
    targets = trainer.dataset(job, source=table()).map(lambda inputs, target: target[:, 0] * 2)
    assert [len(batch) for batch in targets] == [25, 25, 10]
    assert len(targets) == 3
    passes = np.concatenate([*targets.repeat().take(6), *targets]).reshape(3, 60)
    assert (np.sort(passes) == np.arange(60) * 2).all()
    assert len({tuple(order) for order in passes}) == 3


def test_keras_fits_on_it():
    frame = table(400).assign(y=lambda rows: 3 * rows.a - rows.b / 10)
    job = Job(columns={"target": "y", "features": ["a", "b"]}, train={"batch_size": 32})
    inputs = {"features": keras.Input((2,), name="features")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["features"]))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    train, validation = (trainer.dataset(job, part, source=frame) for part in ("train", "validation"))
    history = model.fit(train, validation_data=validation, epochs=4, verbose=0, shuffle=False).history
    assert history["val_loss"][-1] < 1e-3


@pytest.mark.parametrize(
    "scaler",
    [
        MinMaxScaler((-1, 3)),
        MinMaxScaler(clip=True),
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        RobustScaler(),
        RobustScaler(with_scaling=False),
        MaxAbsScaler(),
    ],
    ids=repr,
)
def test_a_loaded_scaler_is_applied_to_every_part(tmp_path, scaler):
    frame = table()
    joblib.dump(scaler.fit(frame[["b", "a"]][:9]), tmp_path / "scaler.save")
    scaling = {"method": "none", "load": {"features": tmp_path / "scaler.save"}}
    job = Job(columns={"target": "y", "features": ["a", "b"]}, scaling=scaling)
    expected = scaler.transform(frame[["b", "a"]])[:, ::-1]
    for part in ("train", "validation", "test"):
        inputs, target = whole(job, part, source=frame)
        np.testing.assert_allclose(inputs["features"], expected[target.numpy()[:, 0].astype(int)], atol=1e-4)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (StandardScaler().fit(table()[["a", "y"]]), r"\['a', 'y'\].*\['a', 'b'\]"),
        (StandardScaler().fit(np.eye(3)), "fitted on 3 columns"),
        (StandardScaler(), "has not been fitted"),
        (Normalizer(), "holds a Normalizer"),
        (b"text", "cannot be loaded with joblib"),
        (None, "there is no file"),
    ],
)
def test_a_scaler_that_does_not_fit_is_refused(tmp_path, saved, message):
    path = tmp_path / "scaler.pkl"
    if isinstance(saved, bytes):
        path.write_bytes(saved)
    elif saved is not None:
        joblib.dump(saved, path)
    job = Job(columns={"target": "y", "features": ["a", "b"]}, scaling={"load": {"features": path}})
    with pytest.raises(InputError, match=f"scaling.load.features.*{message}"):
        trainer.dataset(job, source=table())


def test_each_series_has_its_own_scale_unless_it_is_constant_or_unseen():
    values = {"big": [100, 300, 200, 500], "flat": [7, 7, 7, 9], "new": [None, None, None, 40]}
    frame = pd.DataFrame(values).melt(var_name="id", value_name="x", ignore_index=False).dropna()
    frame = frame.rename_axis("t").assign(y=lambda rows: rows.x)
    columns = {"series": "id", "time": "t", "target": "y", "features": "x"}
    sections = {"window": {"length": 1, "lead": 0}, "split": {"validation": 0, "test": 3}}
    inputs, target = whole(Job(columns=columns, scaling={"per_series": True}, **sections), "test", source=frame)
    overall, big = np.array([100, 300, 200, 7, 7, 7]), np.array([100, 300, 200])
    expected = [(40 - overall.mean()) / overall.std(), (9 - 7) / overall.std(), (500 - big.mean()) / big.std()]
    np.testing.assert_allclose(np.sort(inputs["features"], None), expected, rtol=1e-5)
    np.testing.assert_allclose(np.sort(target, None), expected, rtol=1e-5)


def test_a_logged_column_is_scaled_after_its_log():
    job = Job(columns={"target": "y", "features": ["a", "b"]}, split=NO_SPLIT, scaling={"log": "b", "method": "minmax"})
    expected = MinMaxScaler().fit_transform(table().assign(b=lambda rows: np.log1p(rows.b))[["a", "b"]])
    np.testing.assert_allclose(by_target(job, source=table())["features"], expected, atol=1e-5)


def test_without_a_job_rows_come_as_they_are():
    rows = trainer.dataset(source={"word": ["a", "b c"], "items": [[1, 2], []]})
    assert [(row["word"].numpy(), list(row["items"])) for row in rows] == [(b"a", [1, 2]), (b"b c", [])]
