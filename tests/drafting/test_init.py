"""`init` drafts a job that loads, and that reads the data it was drafted from."""

from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import DATA, needs_data
from tests.support.drafts import write
from tests.support.readers import read_alone
from trainer import storage
from trainer.config import Job
from trainer.data.listing import list_files, reading_for
from trainer.drafting import draft
from trainer.errors import InputError
from trainer.recipes.convert import convert

DAYS = [date(2020, 1, 1) + timedelta(days) for days in range(40)]


def drafted(folder, files, *overrides):
    (path := folder / "job.yaml").write_text(draft([str(files)], overrides))
    job = Job.load(path)
    reading = reading_for(job, job.columns.static)
    for file in list_files(job).files[:2]:
        with storage.fetched(file) as local:
            chunks = list(read_alone(local, file.url, reading, {**file.folders, "_file": file.name}))
        assert chunks and [row for chunk in chunks for row in chunk.bad] == []
    return job


def test_series_of_two_columns_under_a_title(tmp_path):
    rows = [
        f"{day:%d/%m/%Y};{store};{sku};{-9999 if at == 5 else f'{at % 7},5'};{at * 3 % 11}"
        for store in ("01", "02")
        for sku in "ab"
        for at, day in enumerate(DAYS)
    ]
    job = drafted(tmp_path, write(tmp_path, "Sales, by day;;;;\n\ndate;store;sku;temp;sales", rows))
    assert (job.columns.series, job.columns.time) == (("store", "sku"), ("date",))
    assert (job.columns.target, job.columns.features) == (("sales",), ("temp", "sales"))
    assert (job.data.missing, job.window.length) == (("-9999",), 40)
    assert "GUESS" in (tmp_path / "job.yaml").read_text()


def test_a_table_with_lists_a_counter_and_holes(tmp_path):
    rows = [
        f'{at},p{at},{at % 5 or ""},"[{at}, 1]",{"|".join("abc"[: at % 3 + 1])},{"xy?"[at % 3]},{at % 2}'
        for at in range(40)
    ]
    job = drafted(tmp_path, write(tmp_path, "n,who,age,scores,tags,kind,label", rows))
    assert (job.window, job.columns.features) == (None, ("age", "scores", "tags", "kind"))
    expected = {"scores": "number_list", "tags": "category_list", "kind": "category", "label": "category"}
    assert (job.columns.types, job.columns.holes) == (expected, "mask")
    assert (job.data.list_separator, job.data.missing) == ("|", ("?",))


def test_overrides_steer_the_reading_and_stand_in_the_draft(tmp_path):
    path = write(tmp_path, None, [f"{day},{at % 3},{at % 4}" for at, day in enumerate(DAYS)])
    assert drafted(tmp_path, path).data.names == ("column_1", "column_2", "column_3")
    job = drafted(tmp_path, path, "data.names=[day, a, b]", "columns.target=A", "window.lead=0", "train.epochs=2")
    assert (job.columns.time, job.columns.target, job.columns.features) == (("day",), ("A",), ("b",))
    assert (job.train.epochs, job.window.lead) == (2, 0)
    assert drafted(tmp_path, path, "window=null").window is None


def test_names_stay_text(tmp_path):
    names = ["no", "010", "1e3", "a: b", "#x", "null", "[é]", "it's", "*", "a\\b", "x\u2028y", "<<"]
    rows = [",".join(["ab"[at % 2]] * len(names) + [str(at % 7)]) for at in range(30)]
    job = drafted(tmp_path, write(tmp_path, ",".join([*names, "y"]), rows, "2020.csv"))
    assert (job.columns.features, set(job.columns.types)) == (tuple(names), set(names))


def test_parquet_in_key_value_folders_and_its_conversion(tmp_path):
    for site in "ab":
        (folder := tmp_path / "lake" / f"site={site}").mkdir(parents=True)
        columns = {"day": DAYS, "x": [[1.0] * (at % 3) for at in range(40)], "y": [at % 7 for at in range(40)]}
        pq.write_table(pa.table(columns), folder / "part.parquet")
    job = drafted(tmp_path, tmp_path / "lake")
    assert (job.columns.series, job.columns.time, job.columns.types) == (("site",), ("day",), {"x": "number_list"})
    convert(job, str(tmp_path / "records"))
    again = drafted(tmp_path, tmp_path / "records").columns
    assert (again.series, again.time, again.types) == (("site",), ("day",), {"x": "number_list"})


@pytest.mark.parametrize(
    ("lines", "overrides", "message"),
    [
        (["a,b"], [], "has no rows"),
        (["a,b", "1,2"], ["columns.target=c"], "no column 'c'"),
        (["a,y", "1,2", "5,3"], ["train.epoch=3"], "train.epoch is not a setting"),
        (["a,b", "1,2", "5,3"], [], "which column to predict: a, b. Add --set columns.target=NAME"),
        (["t,y", "1,2", "2,3"], ["window.horizon=x"], "horizon is 'x'"),
        (["t,y", "1,2", "2,3"], ["window.horizon=2"], "has 2 steps of 'y'.*Lower window.horizon"),
        (["t,y", "1,2", "1,3", "2,5"], ["window.horizon=1"], "no columns tell them apart"),
        (["a,b", "1,2"], ["columns.target=[]"], "name a column"),
        (["a,y", "1,2"], ["output=null"], "a job needs one"),
        (["t,y", "1,2"], ['window.lead="2"'], "too short"),
        (["a,b", "1,2"], ["data.delimiter=ab"], "cannot part cells"),
        (["day,b", "01/02/2020,2", "01/03/2020,3"], [], "line 2.*data.time_format"),
    ],
)
def test_what_cannot_be_drafted_is_explained(tmp_path, lines, overrides, message):
    with pytest.raises(InputError, match=message):
        draft([str(write(tmp_path, None, lines))], overrides)


@needs_data("camels_fr")
@pytest.mark.parametrize(
    ("files", "series", "time", "missing", "types", "target"),
    [
        ("camels_fr/basins", ["basin_id"], ["date"], [], {}, "Qmmd"),
        ("camels_us/basins", ["gauge_id"], ["date"], ["NA"], {"qc_flag": "category"}, None),
        ("ett", ["_file"], ["date"], [], {}, "OT"),
        ("adult/adult.*", [], [], ["?"], {"column_15": "category"}, None),
        ("california_housing", [], [], [], {"ocean_proximity": "category"}, None),
        ("titanic", [], [], [], {"Survived": "category"}, None),
        ("beijing_pm25", [], ["year", "month", "day", "hour"], [], {"cbwd": "category"}, "pm2.5"),
        ("beijing_multisite", ["station"], ["year", "month", "day", "hour"], ["NA"], {"wd": "category"}, "PM10"),
        ("bike_sharing", [], ["dteday", "hr"], [], {}, None),
        ("air_quality_uci", [], ["Date", "Time"], ["-200"], {}, "T"),
        ("orange_juice/sales.csv", ["store", "brand"], ["week"], [], {}, None),
        ("goodbooks", [], [], [], {"authors": "category_list"}, "average_rating"),
        ("countries", [], [], [], {"borders": "category_list", "latlng": "number_list"}, "area"),
    ],
)
def test_public_data_sets(tmp_path, files, series, time, missing, types, target):
    job = drafted(tmp_path, DATA / files, *[f"columns.target={target}"] * bool(target))
    assert (list(job.columns.series), list(job.columns.time), list(job.data.missing)) == (series, time, missing)
    assert types.items() <= job.columns.types.items()
    assert bool(job.window) == bool(time)
    assert not {"No", "instant", "PassengerId", "book_id"} & set(job.columns.features)


@pytest.mark.parametrize(("values", "optimizer"), [(50, "adam"), (6000, "lazy_adam")])
def test_a_large_category_gets_the_lazy_optimizer(tmp_path, values, optimizer):
    path = write(tmp_path, "item,y", [f"i{at % values},{at % 7}" for at in range(18_000)])
    assert drafted(tmp_path, path).train.optimizer == optimizer


def test_an_output_within_the_data_is_not_taken_for_data(tmp_path):
    write(tmp_path, "day,y", [f"{day},{at % 7}" for at, day in enumerate(DAYS)])
    first = draft([str(tmp_path)], [f"output={tmp_path}/output"])
    (tmp_path / "output/runs/first").mkdir(parents=True)
    (tmp_path / "output/runs/first/scores.csv").write_text("series,mae\na,1\n")
    assert draft([str(tmp_path)], [f"output={tmp_path}/output"]) == first
