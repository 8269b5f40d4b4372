"""How candidates become a blend: its band, its members, its calibration and its counts."""

from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.support import NO_SPLIT, write_job
from tests.support.solved import outputs, solved
from trainer.forecasts.forecast import Examples
from trainer.learning import calibration, weighing
from trainer.learning.candidates import Candidate
from trainer.models.correction import Correction
from trainer.models.outputs import blended
from trainer.tensorflow_import import tf

LEVELS = (0.1, 0.5, 0.9)
SCORES = np.array([NormalDist().inv_cdf(level) for level in LEVELS], np.float32)


def held_out(actual, origins=None, periods=1000):
    """A sample of values, [example], with one step each, and the pinball loss on it."""
    actual = actual.astype(np.float32).reshape(-1, 1, 1)

    def loss(given):
        errors = actual[..., None] - tf.convert_to_tensor(given["quantiles"])
        return tf.reduce_mean(tf.maximum(errors * LEVELS, errors * LEVELS - errors), (1, 2, 3))

    model = SimpleNamespace(quantiles=LEVELS, effort="normal")
    job = SimpleNamespace(model=model, window=None, kind=SimpleNamespace(blends=True))
    examples = Examples(np.arange(len(actual)), origins, np.zeros(actual.shape[:2], int), actual)
    return SimpleNamespace(prepared=SimpleNamespace(job=job), examples=examples, loss=loss, periods=periods)


def normal(means, deviation=1.0):
    return (np.reshape(means, (-1, 1, 1, 1)) + deviation * SCORES).astype(np.float32)


def test_a_band_grows_with_the_members_disagreement_towards_that_of_their_mixture():
    agreeing, apart = (blended("quantiles", [normal(-d), normal(d)], [0.5, 0.5], LEVELS).numpy() for d in (0, 1))
    np.testing.assert_allclose(agreeing, normal(0), atol=1e-6)
    draws = np.random.RandomState(0).randn(200_000) + np.tile([-1, 1], 100_000)
    assert apart.ravel()[1] == 0
    assert SCORES[2] + 0.25 < apart.ravel()[2] < np.quantile(draws, 0.9)


def test_of_two_members_that_say_the_same_the_costlier_is_left_out_and_one_that_helps_stays():
    first, second, noise = np.random.RandomState(0).randn(3, 4000)
    sample = held_out(first + second + 0.3 * noise)
    given = [{"quantiles": normal(2 * each, 0.3)} for each in (first, first, second)]

    def kept(*costs):
        candidates = [Candidate("", None, None, 1, cost) for cost in costs]
        return (weighing.weights(sample, candidates, given)["quantiles"] > 0).tolist()

    assert kept(1, 2, 3) == [True, False, True]
    assert kept(2, 1, 3) == [False, True, True]
    assert kept(0, 0, 3) == [True, True, True]


@pytest.mark.parametrize(
    ("earlier", "later", "periods", "factor"),
    [(2, 2, 1000, 2), (2, 2, 6, 2**0.5), (1, 4, 1000, None), (3, 0.8, 1000, None)],
)
def test_a_band_is_corrected_as_far_as_that_holds_for_other_origins(earlier, later, periods, factor):
    origins = np.arange(8000) // 1000
    actual = np.random.RandomState(0).randn(8000) * np.where(origins < 4, earlier, later)
    found = calibration.widths(held_out(actual, origins, periods), normal(0 * actual))[0]
    if factor:
        assert found == pytest.approx([factor, 1, factor], rel=0.05)
    else:  # Fitted on all origins, the factor would be about 2.
        assert 0.9 < found[2] < 1.35


@pytest.mark.parametrize(("rate", "shift", "rounded"), [(0.4, 0, True), (0.4, 0.5, False), (5000, 0, False)])
def test_small_counts_get_whole_numbers_and_other_values_do_not(rate, shift, rounded):
    actual = np.random.RandomState(0).poisson(rate, 4000) + shift
    quantiles = np.maximum(normal(np.full(4000, rate + shift - 0.15), rate**0.5), 0)
    found = calibration.counts(held_out(actual), {"quantiles": quantiles})
    assert (found is not None) == rounded
    if rounded:
        corrected = Correction(counts=found).apply({"quantiles": quantiles}, LEVELS)["quantiles"].numpy()
        assert corrected[0].ravel().tolist() == np.quantile(actual, LEVELS).tolist()


def test_whole_numbers_make_no_jumps_and_no_crossings():
    quantiles = normal(np.linspace(0, 5, 5001), 0.1)
    corrected = Correction(counts=np.array([True])).apply({"quantiles": quantiles}, LEVELS)["quantiles"].numpy()
    assert np.abs(np.diff(corrected, axis=0)).max() < 0.004
    assert (np.diff(corrected) >= 0).all()


def test_trees_learn_each_series_own_holidays_from_earlier_years(tmp_path):
    random, days = np.random.RandomState(0), pd.date_range("2021-01-01", "2023-12-31")
    closed = random.rand(4, 13, 32)[:, days.month, days.day] < 0.05
    sold = np.where(closed, 20, 100) + random.randn(*closed.shape)
    frame = pd.DataFrame({"id": np.repeat(range(4), len(days)), "day": np.tile(days, 4), "y": sold.ravel()})
    job = write_job(
        tmp_path,
        {"data/a.csv": frame.to_csv(index=False)},
        data={"outliers": "keep"},
        columns={"series": "id", "time": "day", "target": "y", "features": "y"},
        window={"length": 400, "horizon": 3},
        split=NO_SPLIT,
        model={"effort": "quick"},
        train={"loss": "mae"},
    )
    network, inputs, target = solved(job, "trees")
    low = target < target.mean() - 2 * target.std()
    assert np.abs(outputs(network, inputs) - target)[low].mean() < 0.2 * (target.mean() - target[low].mean())
