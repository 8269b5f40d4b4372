"""`init` prints only a job that reads its data, says what it leaves out, and drafts no rule that harms later rows."""

import numpy as np
import pandas as pd
import pytest

from tests.support.drafts import drafted, panel, write
from tests.support.readers import read_path
from trainer import InputError, Job
from trainer.drafting import draft, sampling
from trainer.drafting.naming import job_name
from trainer.recipes.check import check

MONTHS = pd.date_range("2019-01-01", periods=48, freq="MS")
REVENUE = np.random.RandomState(0).randint(800, 1600, 48)
ROWS = [f"{month:%Y-%m},{value}" for month, value in zip(MONTHS, REVENUE, strict=True)]


def loaded(path, *overrides):
    (path.parent / "job.yaml").write_text(draft([str(path)], overrides))
    return Job.load(path.parent / "job.yaml")


@pytest.mark.parametrize(
    ("patterns", "name"),
    [
        (["north"], "north"),
        (["./north/*.csv"], "north"),
        (["north/2025.csv"], "north-2025"),
        (["2025.csv.gz"], "2025"),
        (["data/north_*.csv"], "data-north"),
        (["gs://shop/sales/**/*.parquet"], "shop-sales"),
        (["south", "north/"], "north-south"),
        (["."], "project"),
        (["*.csv"], "project"),
    ],
)
def test_a_job_is_named_after_what_the_user_named(tmp_path, monkeypatch, patterns, name):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    assert job_name(patterns) == name


def test_long_paths_and_many_keep_their_names_short_and_apart():
    given = [[f"/srv/{side}/a/b/sales/2025.csv"] for side in ("north", "south")]
    given += [[f"data/{side}{number}.csv" for number in range(50)] for side in ("north", "south")]
    names = [job_name(patterns) for patterns in given]
    assert len(set(names)) == 4 and max(map(len, names)) <= 40


def test_two_folders_of_like_files_get_two_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for side in ("north", "south"):
        (tmp_path / side).mkdir()
        write(tmp_path / side, "Month,Revenue", ROWS, "2025.csv")
        assert f"output: output/{side}\n" in draft([side], [])
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    ("header", "rows", "said"),
    [
        ("Month,Revenue", [*ROWS, f"Total,{REVENUE.sum()}"], "rows of totals"),
        ("Month,Revenue\n,USD", ROWS, "rows of units"),
        ("Details,Values\nMonth,Revenue", ROWS, ""),
        ("Month,Revenue", [f'{row[:7]},"${int(row[8:]):,.2f}"' for row in ROWS], ""),
        (
            "Month,Revenue",
            [
                f"{(month - pd.Timestamp('1899-12-30')).days},{value}"
                for month, value in zip(MONTHS, REVENUE, strict=True)
            ],
            "serial dates",
        ),
    ],
)
def test_an_export_drafts_as_the_clean_table_does(tmp_path, caplog, header, rows, said):
    job = loaded(write(tmp_path, header, rows), "window.horizon=3")
    assert said in caplog.text
    result = check(job)
    revenue = result["columns"]["Revenue"]
    assert (result["rows"], result["step"], result["errors"], job.columns.time) == (48, "1mo", [], ("Month",))
    assert revenue["min"] == REVENUE[: 48 - 14].min()


def test_a_total_and_an_average_under_a_few_years(tmp_path):
    rows = [f"{2010 + at},{100 + at * at % 17}" for at in range(14)]
    job = loaded(write(tmp_path, "Year,Sales", [*rows, "Total,1490", "Average,106"]), "window.horizon=2")
    assert (job.columns.time, check(job)["rows"]) == (("Year",), 14)


def test_a_table_of_years_with_flags_and_a_key_in_one_cell(tmp_path):
    header = "freq,unit,geo\\TIME_PERIOD\t" + "\t".join(f"{year} " for year in range(2000, 2020))
    rows = [
        f"A,THS,{geo}\t: \t: c\t" + "\t".join(f"{at}{year}.5 " for year in range(17)) + "\t123.5 p"
        for at, geo in enumerate(["AT", "BE", "DE"], 1)
    ]
    for overrides in ([], ['data.missing=[":"]']):
        result = check(loaded(write(tmp_path, header, rows, "data.tsv"), "window.horizon=2", *overrides))
        assert (result["series"], result["rows"], result["step"], result["errors"]) == (3, 60, "1", [])


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("Month,Revenue", [*ROWS, "Source: accounts"], r"(?s)line 50.*max_bad_rows.*no job is drafted"),
        ("Month,Revenue", [*ROWS, "2023-01,inf"], r"line 50, column 'Revenue'"),
        ("Month,Revenue", [*ROWS, "2019-01,5"], r"two rows for 2019-01"),
        ("Month,Revenue,Staff", [f"{row} kg,{at % 5}" for at, row in enumerate(ROWS)], r"predict: Staff, Revenue"),
        ("Month,y", [f"{row} kg" for row in ROWS], r"'y' holds numbers mixed with text, such as '\d+ kg'"),
        ("t,y", [f"{44000 + at},{at % 5}" for at in range(48)], r"time_format=number.*time_format=excel"),
    ],
)
def test_no_job_is_printed_that_would_be_refused_or_wrong(tmp_path, header, rows, message):
    with pytest.raises(InputError, match=message):
        draft([str(write(tmp_path, header, rows))], [])


def test_a_trial_on_some_of_the_files_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sampling, "_FILES", 4)
    drafted(tmp_path, dict(list(panel([30] * 6).groupby("unique_id"))), "window.horizon=3")
    assert "Tried the draft on 4 of 6 files" in caplog.text


def test_every_column_that_is_left_out_or_demoted_is_listed_and_the_id_is_kept(tmp_path, caplog):
    flat = [f"flat{at}" for at in range(15)]
    rows = [
        f"p{at},{at * 7 % 31},{('1', '2', '3', '4', '5', '6+')[at % 6]},{at * 3} kg,1,2{',0' * 15},{at % 2}"
        for at in range(60)
    ]
    header = ",".join(["person", "age", "rooms", "weight", "twice", "twice", *flat, "label"])
    (tmp_path / "data").mkdir()
    write(tmp_path / "data", header, rows[:30], "a.csv")
    write(tmp_path / "data", f"{header},late", [f"{row},1" for row in rows[30:]], "b.csv")
    job = loaded(tmp_path / "data")
    assert (job.columns.keep, job.columns.features) == (("person",), ("age", "rooms"))
    remarks = " ".join(line[2:] for line in (tmp_path / "job.yaml").read_text().splitlines() if line[:1] == "#")
    for said in ("several columns: twice.", "some files: late.", "'0 kg': weight.", "'6+' is no number: rooms."):
        assert said in remarks and said in caplog.text
    assert f"one value throughout: {', '.join(flat)}." in remarks


@pytest.mark.parametrize(
    ("labels", "warned"),
    [
        (("<=50K", ">50K"), False),
        (("<=50K", ">50K", ">50K."), False),
        (("1st", "2nd", "3rd"), False),
        (("1", "2", "3+"), True),
        (("5 kg", "10 kg", "15 kg"), True),
    ],
)
def test_a_target_of_text_is_warned_of_only_if_it_may_be_meant_as_numbers(tmp_path, caplog, labels, warned):
    job = loaded(write(tmp_path, "age,label", [f"{at * 7 % 31},{labels[at % len(labels)]}" for at in range(90)]))
    assert job.classifies
    assert ("is no number" in caplog.text) == ("is no number" in (tmp_path / "job.yaml").read_text()) == warned


def test_the_horizon_after_a_lead_ends_with_the_plan(tmp_path):
    rows = panel([400], "h").assign(wind=np.arange(400) % 17)
    rows.loc[400 - 38 :, "y"] = np.nan
    assert drafted(tmp_path, rows, "window.lead=15")[0].window.horizon == 24


def test_one_columns_marker_does_not_blank_later_values_of_another(tmp_path):
    rows = [f"{at % 9},{5000 + at * 37 % 90},{at % 4},{('EU', 'NA', 'AS')[at % 3]},{at % 7}" for at in range(40)]
    rows.append("9999,5001,unknown,EU,1")
    header = "wind,sold,rain,region,y"
    job = loaded(write(tmp_path, header, rows))
    kinds = {"wind": "number", "sold": "number", "rain": "number", "region": "category"}
    later = write(tmp_path, header, ["9999,9999,unknown,NA,1", "1,2,3,unknown,1"], "later.csv")
    read = read_path(later, kinds, recode=job.columns.recode, missing=job.data.missing)
    assert read.values == {"wind": [None, 1], "sold": [9999, 2], "rain": [None, 3], "region": ["NA", "unknown"]}


@pytest.mark.parametrize("title", ["Monthly revenue", "Monthly revenue,", "Revenue"])
def test_a_later_file_without_the_title_loses_no_row(tmp_path, title):
    (tmp_path / "data").mkdir()
    write(tmp_path / "data", title, [f"{month:%Y-%m-%d},{at % 7}" for at, month in enumerate(MONTHS)])
    job = loaded(tmp_path / "data")
    write(tmp_path / "data", None, ["2023-01-01,5"], "later.csv")
    assert check(job)["rows"] == 49


def test_classes_of_one_letter_are_not_merged(tmp_path):
    rows = [f"{at % 7},{('A', 'a', 'Good', 'good')[at % 4]}" for at in range(80)]
    assert loaded(write(tmp_path, "x,label", rows)).columns.recode == {"label": {"good": "Good"}}
