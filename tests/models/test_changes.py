"""Episodes that are over, and weekly patterns that are new, on generated series."""

import numpy as np
import pandas as pd
import pytest

import trainer
from trainer.models.changes import without_episodes, without_new_pattern
from trainer.tensorflow_import import tf


def noisy(values, seed=0):
    return (values * (1 + 0.04 * np.random.RandomState(seed).randn(*values.shape))).astype(np.float32)


def months(count=98):
    time = np.arange(count)
    return 1000 * (1 + 0.2 * np.sin(2 * np.pi * time / 12)) * 1.004**time


def days(weekend, weeks):
    values = np.where(np.arange(728) % 7 < 5, 1000.0, 800.0)
    values[-7 * weeks :][np.arange(7 * weeks) % 7 >= 5] = weekend
    return values


@pytest.mark.parametrize("shares", [[0.5, 0.1, 0.3, 0.6], [0, 0, 0, 0.4], [3, 2, 2, 2]])
def test_an_episode_that_is_over_gets_the_usual_values(shares):
    given = noisy(months())
    given[86:90] *= shares
    given[[5, 70]] = np.nan
    made = without_episodes(tf.constant(given[None]), 12)[0].numpy()
    np.testing.assert_allclose(made[86:90], months()[86:90], rtol=0.1)
    np.testing.assert_array_equal(np.delete(made, range(86, 90)), np.delete(given, range(86, 90)))


@pytest.mark.parametrize(
    "changed",
    [np.r_[95:98], np.r_[60:98], np.r_[87], np.r_[74:77, 86:89]],
    ids=["it goes on", "a new level", "a lone step", "it came back"],
)
def test_other_changes_are_no_episodes(changed):
    given = noisy(months())
    given[changed] *= 0.3
    np.testing.assert_array_equal(without_episodes(tf.constant(given[None]), 12)[0], given)


def test_small_counts_have_neither_episodes_nor_new_patterns():
    random = np.random.RandomState(0)
    given = random.poisson(np.geomspace(0.1, 30, 300)[:, None], (300, 200)).astype(np.float32)
    assert (without_episodes(tf.constant(given), 12) != given).numpy().any(1).mean() < 0.02
    assert (without_new_pattern(tf.constant(given), 7)[1] != 1).numpy().any(1).mean() < 0.02


def test_only_a_weekday_that_has_stayed_at_another_level_gets_a_factor():
    halved, unknown = days(800, 1) * np.where(np.arange(728) < 686, 1, 0.5), np.full(728, np.nan)
    given = noisy(np.stack([days(300, 6), days(300, 2), days(300, 30), halved, unknown]))
    made, factors = without_new_pattern(tf.constant(given), 7)
    np.testing.assert_allclose(factors[0], [1, 1, 1, 1, 1, 3 / 8, 3 / 8], rtol=0.08)
    np.testing.assert_allclose(made[0], days(800, 1), rtol=0.2)
    np.testing.assert_array_equal(made[1:], given[1:])
    assert (factors[1:].numpy() == 1).all()


def forecast(folder, frame, horizon):
    frame.to_csv(folder / "rows.csv", index=False)
    job = {"data": {"files": str(folder / "rows.csv")}, "columns": {"target": "y"}, "window": {"horizon": horizon}}
    trainer.train(job := job | {"model": {"effort": "quick"}, "output": str(folder / "output")})
    return trainer.predict(job)


@pytest.mark.slow
def test_the_year_after_a_lockdown_has_a_normal_spring(tmp_path):
    usual = months(110) * np.arange(1, 7)[:, None]
    given = noisy(usual[:, :98])
    given[:, 86:90] *= [0.5, 0.1, 0.3, 0.6]
    times = np.tile(pd.date_range("2013-01-01", periods=98, freq="MS"), 6)
    made = forecast(tmp_path, pd.DataFrame({"shop": np.repeat(list("abcdef"), 98), "t": times, "y": given.ravel()}), 12)
    np.testing.assert_allclose(made.sort_values(["shop", "t"])["y"], usual[:, 98:].ravel(), rtol=0.12)


@pytest.mark.slow
def test_weekends_that_have_gone_quiet_stay_so(tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("2022-01-03", periods=728), "y": noisy(days(300, 6), 3).round()})
    made = forecast(tmp_path, frame, 14)
    for name in ("y", "y:mean"):
        np.testing.assert_allclose(made[name], days(300, 2)[-14:], rtol=0.15)
