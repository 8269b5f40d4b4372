"""The trees in TensorFlow, beside the library that fitted them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import trainer
from tests.support import DATA, NO_SPLIT, needs_data, write_job
from tests.support.solved import outputs, solved, unsolved
from trainer.models import past
from trainer.models.solved import TrainingSample
from trainer.models.trees.drivers import Drivers
from trainer.models.trees.forest import LEAVES, Forest, as_booster
from trainer.pipeline.datasets import as_tensors
from trainer.tensorflow_import import tf


def rows_with_holes(seed, count=1500):
    """Neighbouring float32 values put thresholds between them, and a hole tells of the label."""
    random = np.random.RandomState(seed)
    rows = random.randn(count, 4).astype(np.float32)
    rows[:, 1] = 1 + random.randint(8, size=count) * np.finfo(np.float32).eps
    labels = rows[:, 0] * rows[:, 2] + np.round((rows[:, 1] - 1) / np.finfo(np.float32).eps) % 2
    holes = random.rand(count) < 0.2
    rows[holes, 3] = np.nan
    return rows, labels + 2 * holes


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_forest_equals_the_library_where_products_are_rounded_to_ten_bits(classes, monkeypatch):
    def as_on_a_recent_gpu(*factors):
        return tf.matmul(*(tf.bitcast(tf.bitcast(each, tf.int32) & -(1 << 13), tf.float32) for each in factors))

    monkeypatch.setattr(tf.Tensor, "__matmul__", as_on_a_recent_gpu)
    (rows, labels), (others, _) = rows_with_holes(0), rows_with_holes(1)
    others[::7, 0], others[::11, 2] = np.nan, 1e30  # as training never saw
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    booster = kind(max_iter=12, max_leaf_nodes=LEAVES).fit(rows, labels.astype(int) % classes if classes else labels)
    expected = (booster.decision_function if classes else booster.predict)(others).reshape(len(others), -1)
    forest = Forest(50, expected.shape[1])
    forest.take([as_booster(booster, range(expected.shape[1]))], np.zeros(expected.shape[1]))
    np.testing.assert_allclose(forest.predict(others.T).numpy().T, expected, atol=1e-5)


@pytest.mark.slow
def test_a_model_of_windows_gives_what_its_boosters_give_on_their_rows(tmp_path):
    random = np.random.RandomState(0)
    frame = pd.DataFrame({"id": np.repeat(list("abc"), 150), "t": np.tile(np.arange(150), 3)})
    frame = frame.assign(price=random.rand(450), day=random.choice(list("xyz"), 450), other=random.rand(450))
    frame["y"] = np.where(random.rand(450) < 0.1, np.nan, 9 - 3 * frame["price"] + (frame["day"] == "x"))
    columns = {"series": "id", "time": "t", "target": ["y", "other"], "features": ["y", "other"], "static": "id"}
    job = write_job(
        tmp_path,
        {"data/a.csv": frame.to_csv(index=False)},
        columns=columns | {"known_future": ["price", "day"], "types": {"day": "category"}},
        window={"length": 20, "horizon": 5, "min_length": 1, "season": 7},
        split=NO_SPLIT,
        model={"effort": "quick", "quantiles": [0.2]},
    )
    network, inputs, target = unsolved(job, "trees")
    trees = network.model.layers[-1]
    rows, labels, spreads, weights = trees.table(TrainingSample.of(inputs | {"target": target}))
    boosters = trees.boosters(rows, labels, spreads, weights)
    trees.forest.take([as_booster(*each) for each in boosters], np.zeros(2))
    known = ~np.isnan(target)
    assert len(rows) == known.sum()
    levels = target[known] - np.sinh(labels) * spreads
    expected = np.stack([levels + spreads * np.sinh(booster.predict(rows)) for booster, _ in boosters], -1)
    assert np.isclose(outputs(network, inputs)[known], expected, atol=1e-3).mean() > 0.999
    assert np.abs(expected[:, 1] - target[known]).reshape(-1).mean() < 0.6 * np.abs(levels - target[known]).mean()


def promoted(folder, **window):
    """Generated shops, each with a gain of its own from an offer, and closed days."""
    random = np.random.RandomState(0)
    shop, is_open, offer = np.repeat(range(30), 120), random.rand(3600) < 0.9, random.rand(3600) < 0.3
    sold = is_open * random.uniform(10, 500, 30)[shop] * (1 + offer * random.uniform(0, 2, 30)[shop])
    frame = pd.DataFrame({"id": shop, "t": np.tile(range(120), 30), "open": is_open * 1})
    frame = frame.assign(offer=np.where(offer, "yes", "no"), y=sold * (1 + 0.03 * random.randn(3600)))
    columns = {"series": "id", "time": "t", "target": "y", "features": "y", "known_future": ["open", "offer"]}
    return write_job(
        folder,
        {"data/a.csv": frame.to_csv(index=False)},
        data={"outliers": "keep"},
        columns=columns | {"types": {"offer": "category"}},
        window={"length": 60, "horizon": 3, "min_length": 1} | window,
        split=NO_SPLIT,
        model={"kind": "trees", "effort": "quick", "quantiles": [0.1, 0.9]},
    )


@pytest.mark.slow
def test_long_run_trees_learn_from_its_window_what_an_offer_does_for_an_unseen_series(tmp_path):
    network, inputs, _ = solved(promoted(tmp_path, lead=2), "long-run trees")
    applied, random = network.preprocessing.applied, np.random.RandomState(1)
    gains, offer = np.array([[0.2], [1.0], [1.8]]), random.rand(3, 64) < 0.3
    offer[:, -3:] = False, True, False
    sold = 100 * (1 + gains * offer)
    codes = network.preprocessing.codes("offer", pa.array(np.where(offer, "yes", "no").ravel()))
    unseen = {
        "features": (sold[:, :60, None] - applied["features"].center) / applied["features"].scale,
        "known_future": np.full((3, 64, 1), inputs["known_future"][~np.isnan(inputs["known_future"])].max()),
    }
    unseen = {name: each.astype(np.float32) for name, each in unseen.items()} | {"offer": codes.reshape(3, 64)}
    made = outputs(network, unseen)[:, :, 0] * applied["target"].scale + applied["target"].center
    low, median, high = np.moveaxis(made, -1, 0)
    np.testing.assert_allclose(median, sold[:, -3:], rtol=0.12)
    assert (low < median).all() and (median < high).all()
    unseen["features"][0], unseen["features"][1, :-1], unseen["known_future"][2] = np.nan, np.nan, np.nan
    assert np.isfinite(outputs(network, unseen)).all()


def test_the_drivers_simple_forecasts_are_right_where_the_plan_alone_decides(tmp_path):
    network, inputs, target = unsolved(promoted(tmp_path, season=2), "trees")
    history = past.of_targets(network.preprocessing, inputs)
    drivers = Drivers.of(network.spec, as_tensors(inputs, network.spec.fields))
    _, _, _, regressed, _, _, _, alike, _ = drivers.features(history)
    long = np.isfinite(inputs["features"]).all((1, 2))
    plain = np.abs(history.numpy().mean(-1)[:, None] - target)[long].mean()
    assert np.abs(regressed[..., 0] - target)[long].mean() < 0.35 * plain
    assert np.abs(alike[..., 0] - target)[long].mean() < 0.25 * plain


def test_classes_are_learnt_from_categories_and_lists_and_not_from_ids(tmp_path):
    random = np.random.RandomState(0)
    town, has_tag, size = random.randint(40, size=1200), random.rand(1200) < 0.3, random.rand(1200)
    label = np.where(has_tag, "tagged", np.where(size > 0.8, "large", np.where(town % 2, "odd", "even")))
    frame = pd.DataFrame({"town": town, "name": np.arange(1200), "label": label})
    frame = frame.assign(tags=np.where(has_tag, "a|b", "a|c"), sizes=[f"0|{each}" for each in size])
    types = {"town": "category", "name": "category", "tags": "category_list", "sizes": "number_list"}
    job = write_job(
        tmp_path,
        {"data/a.csv": frame.to_csv(index=False)},
        data={"list_separator": "|"},
        columns={"target": "label", "features": list(types), "types": types | {"label": "category"}},
        split=NO_SPLIT,
        model={"effort": "quick"},
    )
    network, inputs, target = solved(job, "trees")
    inputs["name"][:] = 0  # unseen
    assert (outputs(network, inputs).argmax(-1) == target).mean() > 0.99


@pytest.mark.slow
@needs_data("epf_de")
def test_the_band_of_one_short_series_stays_among_its_values(tmp_path):
    rows = pd.read_csv(DATA / "epf_de/epf_de.csv").query("time >= '2017-07-01'")
    rows.assign(price=rows["price"].mask(rows["time"] > "2017-12-30T09:00:00")).to_csv(tmp_path / "a.csv", index=False)
    job = {
        "data": {"files": str(tmp_path / "a.csv")},
        "window": {"lead": 15, "horizon": 24},
        "model": {"kind": "trees"},
    }
    trainer.train(job := job | {"columns": {"target": "price"}, "output": str(tmp_path / "output")})
    assert trainer.predict(job)["price:q0.9"].between(0, rows["price"].max()).all()
