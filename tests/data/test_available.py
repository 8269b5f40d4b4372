"""Where `columns.available` is 0, a past target is unknown to every model and score, and a coming one is 0."""

import numpy as np
import pandas as pd
import pytest
import yaml

import trainer
from tests.support import assert_close, write_job
from tests.support.nights import SALES, SETTINGS, Nights, day
from tests.support.shops import shops
from trainer.data.prepare import prepare
from trainer.drafting import draft
from trainer.errors import InputError
from trainer.forecasts.origins import chooser
from trainer.recipes.check import check
from trainer.recipes.preview import preview
from trainer.tensorflow_import import tf

DAYS, HORIZON = 140, 7
TRUE = shops(6, DAYS + HORIZON)
AHEAD = (TRUE.day - TRUE.day.min()).dt.days - DAYS + 1  # 0 on the last day that is known
COLUMNS = {"series": "shop", "time": "day", "target": "sales", "features": "sales", "available": "in_stock"}


def stocked(out, sold=0.0):
    """The shops with a plan of a week. Where they are `out`, they have `sold` that much."""
    return TRUE.assign(sales=TRUE.sales.mask(out, sold).mask(AHEAD > 0), in_stock=(~out).astype(int))


def job_of(folder, frame, files=None, columns=None, **sections):
    files = {"data/a.csv": frame.to_csv(index=False)} | (files or {})
    settings = {"window": {"length": 28, "horizon": HORIZON}, "split": {"validation": "14d", "test": "14d"}}
    return write_job(folder, files, columns=COLUMNS | (columns or {}), **settings | sections)


def left_out(job):
    """The series that get a forecast, and the messages about the others."""
    prepared = prepare(job)
    choosing, found = chooser(prepared, None), []
    for frame in prepared.frames(choosing.blocks):
        found += prepared.series.ids.take(frame.series[choosing.choose(frame)]).to_pylist()
    return sorted(found), " ".join(choosing.coverage().messages())


@pytest.mark.parametrize("seed", range(3))
def test_examples_are_those_of_files_that_leave_such_values_empty(tmp_path, seed):
    draw = np.random.RandomState(seed)
    out = pd.Series(draw.rand(len(TRUE)) < 0.2) & (AHEAD != 0)
    blank = job_of(tmp_path / "blank", stocked(out, np.nan), columns={"available": None})
    blank = blank.changed({"window.min_length": 1})
    job = job_of(tmp_path / "flagged", stocked(out, draw.randint(3, size=len(TRUE))))
    for part in ("train", "test"):
        assert list(preview(job, part, 0)) == list(preview(blank, part, 0))
    assert check(job)["unavailable"] == (out & (AHEAD <= 0)).sum()


def test_a_joined_table_of_closed_days_is_enough_for_a_log(tmp_path):
    closed = TRUE[(TRUE.shop == "s01") & AHEAD.isin([-20, -19, 2])][["shop", "day"]].assign(in_stock=0)
    log = TRUE[AHEAD <= 0].drop(closed.index, errors="ignore")
    job = job_of(
        tmp_path,
        log,
        {"closed.csv": closed.to_csv(index=False)},
        {"defaults": {"in_stock": 1}},
        data={"aggregate": {"sales": "sum"}, "join": "closed.csv"},
        window={"length": 28, "horizon": HORIZON, "step": "1d"},
    )
    result = check(job)
    assert result["unavailable"] == 2 and result["columns"]["sales"]["min"] > 0 and not result["warnings"]


def test_closed_days_are_no_loss_to_warn_of(tmp_path):
    job = job_of(tmp_path, stocked(TRUE.day.dt.day_of_week > 3), window={"length": 28})
    assert check(job)["warnings"] == []


@pytest.mark.parametrize("group", ["features", "known_future", "static"])
def test_it_is_no_input_wherever_it_is_listed(group):
    columns = trainer.Job(
        columns=COLUMNS | {"features": ["sales"], group: ["in_stock", "x"]}, window={"length": 3}
    ).columns
    assert "in_stock" not in columns.inputs and "x" in columns.inputs


@pytest.mark.parametrize("value", [2, -1, 0.5])
def test_other_values_are_refused_by_their_line(tmp_path, value):
    frame = stocked(AHEAD == 99).astype({"in_stock": float})
    frame.loc[10, "in_stock"] = value
    with pytest.raises(InputError, match=rf"a.csv, line 12: the column 'in_stock' holds {value}, .* only 0, 1"):
        check(job_of(tmp_path, frame))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"columns": {"available": "sales", "features": "x"}}, "is a target"),
        ({"columns": {"types": {"in_stock": "category"}}}, "columns.recode"),
        ({"columns": {"types": {"sales": "category"}}}, "is a category"),
        ({"data": {"aggregate": {"sales": "sum", "in_stock": "sum"}}}, "give min or max"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, sections, message):
    with pytest.raises(InputError, match=message):
        job_of(tmp_path, TRUE, **sections)


def test_which_series_are_forecast(tmp_path):
    def of(shop, first):
        return (TRUE.shop == shop) & (first <= AHEAD)

    frame = stocked(of("s00", -60) | of("s01", -60) | of("s02", -6) | of("s03", -2))
    frame = frame[~(of("s01", 1) | of("s02", -4) | of("s03", 1) | of("s04", -4))]
    found, said = left_out(job_of(tmp_path, frame))
    assert found == ["s00", "s03", "s04", "s05"]
    assert said.count("ended") == 2 and "counts as 1" in said


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """s00 has sold nothing for 12 days and is back, s01 ends in three days, and s02 ended long ago."""
    out = (TRUE.shop == "s00") & AHEAD.between(-11, 0)
    out |= ((TRUE.shop == "s01") & (AHEAD >= 3)) | ((TRUE.shop == "s02") & (AHEAD >= -40))
    folder = tmp_path_factory.mktemp("available")
    model, sums = {"kind": "trees", "quantiles": [0.1, 0.9]}, {"running_sum": True, "totals": [[]]}
    job = job_of(folder, frame := stocked(out), model=model, forecast=sums)
    summary = trainer.train(job)
    return job, frame, summary, trainer.predict(job)


def test_a_stock_out_does_not_lower_the_forecast_or_spoil_the_scores(trained):
    _, _, summary, found = trained
    expected = TRUE[(TRUE.shop == "s00") & (AHEAD > 0)].sales.sum()
    assert found[found.shop == "s00"].sales.sum() == pytest.approx(expected, rel=0.1)
    assert summary["test"]["wape"] < 0.1 and summary["baseline"]["wape"] < 0.15


def test_coming_values_are_0_in_bands_sums_paths_and_totals(trained):
    job, _, _, found = trained
    is_out = ((found.shop == "s01") & (found.step >= 3)) | (found.shop == "s02")
    values = ["sales", "sales:q0.1", "sales:q0.9", "sales:mean"]
    assert is_out.sum() == 12 and (found[is_out][values] == 0).all(axis=None)
    assert (found[~is_out][values] > 0).all(axis=None)
    sums = found[(found.shop == "s01") & (found.step >= 2)].filter(like="sum_")
    assert (sums.nunique() == 1).all()
    total, series = found[found.level == "total"], found[found.level != "total"]
    assert_close(total["sales:mean"], series.groupby("step")["sales:mean"].sum(), 1e-5)
    assert_close(total["sales"], series.groupby("step")["sales"].sum(), 0.03)
    paths = trainer.predict(job, samples=20)
    assert (paths[(paths.shop == "s01") & (paths.step >= 3)].sales == 0).all()


def test_a_plan_can_close_a_shop(trained):
    job, frame, _, _ = trained
    found = trainer.predict(job, plan=pd.DataFrame({"shop": ["s05"], "day": [frame.day.max()], "in_stock": [0]}))
    assert (found[found.shop == "s05"].sales == 0).tolist() == [False] * 6 + [True]


def test_the_saved_model_does_the_same_with_raw_values(trained):
    job, frame, _, found = trained
    rows = {name: frame[name].to_numpy("float32").reshape(6, -1)[:, -28 - HORIZON :] for name in ("sales", "in_stock")}
    served = tf.saved_model.load(f"{job.output}/models/1").signatures["serving_default"]
    given = served(sales=tf.constant(rows["sales"][:, :28]), in_stock=tf.constant(rows["in_stock"]))
    assert_close(given["sales"].numpy().ravel(), found[found.level != "total"].sales, 1e-5)


def test_a_model_that_was_trained_without_it_does_not_answer(trained):
    with pytest.raises(InputError, match=r"its columns\.available is 'in_stock', and the job's is none"):
        trainer.predict(trained[0].changed({"columns.available": None}))


@pytest.mark.slow
def test_track_leaves_out_what_could_not_sell_even_if_that_is_told_later(tmp_path):
    def of_first(rows, **values):
        return rows.assign(**{name: rows[name].mask(rows.shop == "s00", each) for name, each in values.items()})

    sales = SALES.assign(in_stock=1)
    sections = {"columns": SETTINGS["columns"] | {"available": "in_stock"}, "model": {"kind": "trees"}}
    nights = Nights.trained(tmp_path, sales, forecast={"totals": [[]]}, **sections)
    nights.issue()
    nights.deliver(1, lambda rows: of_first(rows, sales=0), sales)
    assert trainer.track(nights.job)["values"]["left_out"] == {}
    for night in (1, 2, 3):
        nights.deliver(night, lambda rows: of_first(rows, sales=0, in_stock=0), sales)
    result, issued = trainer.track(nights.job), nights.archive().dropna(subset="series")
    assert result["values"] == {"scored": 60, "waiting": 0, "left_out": {"unavailable": 3}}
    actual = sales[sales.day.between(day(1), day(3))].sales.to_numpy()
    assert result["issued"]["mae"] == pytest.approx(np.abs(issued.sales - actual)[3:].mean(), rel=1e-4)


def test_a_plain_row_that_could_not_sell_is_not_learnt_from_and_is_predicted_as_0(tmp_path):
    x = np.random.RandomState(0).uniform(1, 2, 600)
    frame = pd.DataFrame({"x": x, "open": np.arange(600) % 3 > 0}).assign(y=lambda rows: 100 * x * rows.open)
    columns = {"target": "y", "features": "x", "available": "open"}
    job = write_job(tmp_path, {"data/a.csv": frame.to_csv(index=False)}, columns=columns, model={"kind": "trees"})
    trainer.train(job)
    assert_close(trainer.predict(job, pd.DataFrame({"x": [1.5, 1.5], "open": [1, 0]})).y, [150, 0], 0.02)


def drafted(folder, frame, *settings):
    frame.to_csv(folder / "sales.csv", index=False)
    return draft([str(folder / "sales.csv")], ["columns.target=sales", f"output={folder}/output", *settings])


@pytest.mark.parametrize("planned", [True, False])
def test_init_offers_it_in_a_line_that_only_needs_its_sign_removed(tmp_path, planned):
    frame = stocked((TRUE.shop == "s00") & AHEAD.between(-11, 0)).assign(deal=AHEAD % 5 // 4)
    text = drafted(tmp_path, frame if planned else frame[AHEAD <= 0])
    assert "available" not in yaml.safe_load(text)["columns"]
    (tmp_path / "job.yaml").write_text(text.replace("# available:", "available:"))
    assert check(trainer.Job.load(tmp_path / "job.yaml"))["unavailable"] == 12


def test_init_says_how_to_turn_a_column_round(tmp_path):
    frame = stocked(AHEAD % 20 == 3)
    text = drafted(tmp_path, frame.assign(closed=1 - frame.pop("in_stock")))
    assert "# available: closed" in text and "recode" in text


def test_init_does_not_offer_a_promotion_of_a_slow_seller(tmp_path):
    draw = np.random.RandomState(0)
    deal = draw.rand(len(TRUE)) < 0.1
    assert "# available" not in drafted(tmp_path, TRUE.assign(deal=deal * 1, sales=draw.poisson(0.1 + deal)))


def test_init_takes_it_as_given_and_drafts_the_horizon_from_it(tmp_path):
    job = yaml.safe_load(drafted(tmp_path, stocked(AHEAD % 20 == 3), "columns.available=in_stock"))
    assert job["columns"]["features"] == ["sales"] and "known_future" not in job["columns"]
    assert job["window"]["horizon"] == HORIZON


@pytest.mark.slow
def test_a_shop_reopens_as_it_closed_although_a_model_reads_only_recent_steps(tmp_path):
    frame = stocked((TRUE.shop == "s00") & AHEAD.between(-51, 0))
    job = job_of(tmp_path, frame, window={"length": 84, "horizon": HORIZON}, model={"kind": "trees"})
    trainer.train(job)
    assert_close(trainer.predict(job).sales[:HORIZON], TRUE[AHEAD > 0].sales[:HORIZON], 0.07)
