"""`init` on a series, or a column, that the older data does not have."""

import pandas as pd
import pytest

from tests.support.drafts import drafted, sales
from tests.support.logs import rows_of
from trainer.recipes.check import check

DAYS = pd.date_range("2024", periods=90)


def test_a_series_that_only_a_joined_plan_has_is_forecast(tmp_path):
    plan = pd.DataFrame([(shop, day, day.day % 3) for shop in "abc" for day in DAYS], columns=["shop", "date", "deal"])
    plan[(plan["shop"] != "c") | (plan["date"] >= DAYS[-7])].to_csv(tmp_path / "plan.csv", index=False)
    job, _ = drafted(tmp_path, sales(DAYS[:-7]), f"data.join={tmp_path / 'plan.csv'}")
    assert job.window.min_length == 0 and check(job)["series"] == 3


@pytest.mark.parametrize("named", [[], ["columns.features=[sales, coupon]"]])
def test_a_column_that_was_added_later_is_used_if_it_has_a_default(tmp_path, named):
    files = {"1": sales(DAYS[:50]), "2": sales(DAYS[50:]).assign(coupon=[0, 1] * 40)}
    assert drafted(tmp_path, files)[0].columns.features == ("sales",)
    job, _ = drafted(tmp_path, files, "columns.defaults={coupon: 0}", *named)
    assert rows_of(job)["coupon"]["a"].tolist() == [0] * 50 + [0, 1] * 20
