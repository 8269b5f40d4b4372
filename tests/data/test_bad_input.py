"""Data that cannot be used is refused with its cause, and input past a limit is refused within bounded memory."""

import gzip
import resource

import pytest

from tests.support import log_lines, shardfit, write_job
from trainer import InputError, limits
from trainer.recipes.check import check

COLUMNS = {"series": "id", "time": "t", "target": "y", "features": "x"}
GOOD = "id,t,x,y\n" + "".join(f"a,{t},{t % 5},{t % 3}\n" for t in range(40))
DAYS = "id,t,x,y\n" + "".join(f"a,2020-01-{day:02},{day % 5},1\n" for day in range(1, 32))
FILLED = {"data": {"gaps": "fill"}, "window": {"length": 2, "step": "1d"}}


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"date/a.csv": GOOD}, {}, r"data\.files.*data"),
        ({"data/a.csv": GOOD.replace("x", "xx")}, {}, r"a\.csv.*'x'.*xx"),
        ({"data/a.csv": GOOD + "a,40,wet,1\n"}, {}, r"a\.csv, line 42, column 'x'.*wet"),
        ({"data/a.csv": "id,t,x,y\na,45000,1,1\na,45001,1,1\n"}, {}, "serial dates.*time_format"),
        ({"data/a.csv": "id,t,x,y\n"}, {}, r"no rows in .*a\.csv"),
        (
            {"data/a.csv": GOOD, "s.csv": "id,area\nb,1\n"},
            {"data": {"static": "s.csv"}, "columns": COLUMNS | {"static": "area"}},
            r"s\.csv has no row for 1 of the 1 series: id 'a'",
        ),
        (
            {"data/a.csv": GOOD, "s.csv": "id,area\na,1\na,2\n"},
            {"data": {"static": "s.csv"}, "columns": COLUMNS | {"static": "area"}},
            r"s\.csv, lines 2 and 3",
        ),
        (
            {"data/a.csv": GOOD, "data/b.csv": "id,t,x,y\na,3,3,9\n"},
            {},
            r"'a' has two rows for 3 .*'y'.*a\.csv, line 5 and .*b\.csv, line 2.*duplicates: last",
        ),
        ({"data/a.csv": GOOD, "data/b.csv": DAYS}, {}, r"b\.csv are dates.*a\.csv are numbers"),
        ({"data/a.csv": DAYS, "data/b.csv": "id,t,x,y\na,2920-01-01,1,1\n"}, FILLED, r"b\.csv has the time 2920-01-01"),
        ({"data/a.csv": DAYS + "b,1020-01-01,1,1\n"}, FILLED, r"a\.csv has the time 1020-01-01"),
        ({"data/a.csv": DAYS + "a,2020-02-01 06:00,1,1\n"}, FILLED, r"line 33.*not a whole number of steps"),
        ({"data/a.csv": GOOD}, {"split": {"test": "28d"}}, r"split\.test is 28d, but the times are numbers"),
        ({"data/a.csv": GOOD}, {"split": {"validation": "30", "test": "20"}}, r"not before the test"),
        ({"data/a.csv": GOOD + "a,40,-4,1\n"}, {"scaling": {"log": "x"}}, r"'x' holds -4.*scaling\.log"),
    ],
)
def test_wrong_data_names_the_cause(tmp_path, files, settings, message):
    job = write_job(tmp_path, files, **{"columns": COLUMNS, "window": {"length": 2}} | settings)
    with pytest.raises(InputError, match=message):
        check(job)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"window": {"length": 50}}, "longest series has 40"), ({"split": {"test": "99"}}, "test part has no examples")],
)
def test_a_part_without_examples_exits_2(tmp_path, settings, message):
    write_job(tmp_path, {"data/a.csv": GOOD}, **{"columns": COLUMNS, "window": {"length": 2}} | settings)
    assert message in log_lines(shardfit("train", tmp_path / "job.yaml", status=2).stderr)[-1]["message"]


def test_too_many_categories_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 20)
    job = write_job(
        tmp_path, {"data/a.csv": GOOD}, columns={"target": "y", "features": "t", "types": {"t": "category"}}
    )
    with pytest.raises(InputError, match=r"'t' has over 20 distinct.*columns\.keep"):
        check(job)


def repeated(head, piece, megabytes):
    """A gzip file of many members, so that nothing large is ever held here."""
    return gzip.compress(head) + gzip.compress(piece * ((1 << 20) // len(piece))) * megabytes


ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
PAST_A_LIMIT = {
    "line length": ("data/a.csv.gz", lambda: repeated(b"x,y\n1,", b"7", 4000), "1,048,576"),
    "inflated size": ("data/a.csv.gz", lambda: repeated(b"x,y\n", b"\n", 4000), "500"),
    "columns": ("data/a.csv", lambda: ("x,y," + ",".join(f"c{n}" for n in range(50_000)) + "\n").encode(), "10,000"),
    "list length": ("data/a.csv", lambda: b'x,y\n"[' + b"1," * 200_000 + b'1]",1\n', "10,000"),
    "job file size": ("job.yaml", lambda: b"name: " + b"a" * (50 << 20), "limit"),
    "job file nesting": ("job.yaml", lambda: b"name: " + b"[" * 100_000, "32"),
    "job file aliases": ("job.yaml", ALIASES.encode, "200,000"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, limit):
    name, content, stated = PAST_A_LIMIT[limit]
    columns = {"target": "y", "features": "x", "types": {"x": "number_list"}}
    write_job(tmp_path, {"data/empty.csv": ""}, columns=columns)
    (tmp_path / name).write_bytes(content())

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))

    message = log_lines(shardfit("check", tmp_path / "job.yaml", status=2, preexec_fn=cap).stderr)[-1]["message"]
    assert name in message
    assert stated in message
