"""These benchmarks time reading and preparing the same rows in few files or many, and on one worker or two."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

from benchmarks import generated
from benchmarks.harness import Figures, in_turns, isolated
from trainer import Job
from trainer.cluster import network
from trainer.cluster.launcher import free_ports
from trainer.cluster.spec import ClusterSpec
from trainer.data.listing import Listing, list_files
from trainer.data.prepare import prepare

_SERIES = 40
_ONE_THREAD = pyarrow.csv.ReadOptions(use_threads=False)


def write_filed(folder: Path, rows: int, files: int) -> Path:
    """Write `rows` generated rows in `files` CSV files, and return the job's path. `files` is 1 or a multiple of 40."""
    generated.write_file(whole := folder / "data/all.csv", range(_SERIES), range(rows // _SERIES))
    if files > 1:
        header, *lines = whole.read_bytes().splitlines(keepends=True)
        whole.unlink()
        for number in range(files):
            share = lines[len(lines) * number // files : len(lines) * (number + 1) // files]
            whole.with_name(f"{number:06}.csv").write_bytes(b"".join([header, *share]))
    return generated.write_job(folder)


def as_parquet(job: Path) -> None:
    """Replace each of the job's CSV files by a Parquet file."""
    for path in list(job.with_name("data").glob("*.csv")):
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), path.with_suffix(".parquet"), row_group_size=125_000)
        path.unlink()


def _check(job: Path, cold: bool = True) -> Figures:
    if cold:
        shutil.rmtree(job.with_name("output"), ignore_errors=True)
    process = subprocess.Popen([sys.executable, "-m", "trainer", "check", str(job)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"`check {job}` failed")
    return {"cpu_seconds": usage.ru_utime + usage.ru_stime}


def filings(folder: Path, rows: int = 1_000_000, files: int = 10_000, turns: int = 3, parquet: bool = False) -> Figures:
    """Time `check` from an empty cache on few files and on many, and again after one more file is added."""
    jobs = {count: write_filed(folder / str(count), rows, count) for count in (_SERIES, files // 10, files)}
    for job in jobs.values() if parquet else ():
        as_parquet(job)
    figures = in_turns({f"{count} files": partial(_check, job) for count, job in jobs.items()}, turns)
    generated.write_file(
        jobs[files].with_name("data") / "new.csv", range(_SERIES), range(rows // _SERIES, rows // _SERIES + 1)
    )
    figures["one more file"] = _check(jobs[files], cold=False)
    base = figures[f"{_SERIES} files"]["cpu_seconds"]
    return {name: each | {"ratio": each["cpu_seconds"] / base} for name, each in figures.items()}


def _worker(job: Path, spec: ClusterSpec, environment: Mapping[str, str]) -> Figures:
    import pandas  # noqa: F401 - Arrow imports it on first use, which is no part of the work.

    os.environ.update(environment)
    settings = Job.load(job)
    with network.joined(spec, None, settings.distribution, lambda _: os._exit(1)) as team:
        began, spent = time.perf_counter(), time.process_time()
        listing = list_files(settings) if team.is_chief else None
        prepared = prepare(settings, Listing.from_json(team.from_chief(lambda: listing and listing.to_json())), team)
        figures = {"cpu_seconds": time.process_time() - spent, "seconds": time.perf_counter() - began}
    network.leave()
    return figures | {"rows": prepared.row_counts["rows"]}


def preparing(job: Path, environments: Sequence[Mapping[str, str]]) -> list[Figures]:
    """Prepare the job on real workers, one for each environment, and return each worker's figures."""
    addresses = tuple(("127.0.0.1", port) for port in free_ports(len(environments)))
    with ProcessPoolExecutor(len(addresses), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        started = [
            pool.submit(_worker, job, ClusterSpec(addresses, rank), each) for rank, each in enumerate(environments)
        ]
        return [worker.result() for worker in started]


def _busiest(job: Path, workers: int) -> Figures:
    shutil.rmtree(job.with_name("output"), ignore_errors=True)
    return max(preparing(job, [{}] * workers), key=lambda figures: figures["cpu_seconds"])


def one_file(folder: Path, rows: int = 4_000_000, turns: int = 3) -> Figures:
    """Compare one worker's CPU time on a single file with the busier of two, which needs no second core."""
    job, figures = write_filed(folder, rows, 1), {}
    for form in ("csv", "parquet"):
        found = in_turns({f"{count} workers": partial(_busiest, job, count) for count in (1, 2)}, turns)
        figures[form] = found | {"gain": found["1 workers"]["cpu_seconds"] / found["2 workers"]["cpu_seconds"]}
        as_parquet(job)
    return figures


def _parsing(job: Path, library: str) -> Figures:
    import duckdb

    paths, database = sorted(map(str, job.with_name("data").iterdir())), duckdb.connect(config={"threads": 1})
    spent = time.process_time()
    if library == "Arrow":
        rows = sum(len(pyarrow.csv.read_csv(path, _ONE_THREAD)) for path in paths)
    else:
        rows = sum(map(len, database.sql("FROM read_csv($paths)", params={"paths": paths}).to_arrow_reader()))
    return {"cpu_seconds": time.process_time() - spent, "rows": rows}


def beside_parsers(folder: Path, rows: int = 1_000_000, turns: int = 3) -> Figures:
    """Time all of preparing, beside libraries that only parse the same 40 files."""
    job = write_filed(folder, rows, _SERIES)
    rivals = {library: partial(isolated, _parsing, job, library) for library in ("Arrow", "DuckDB")}
    figures = in_turns(rivals | {"shardfit": partial(_busiest, job, 1)}, turns)
    ours = figures["shardfit"]["cpu_seconds"]
    return {name: each | {"shardfit over this": ours / each["cpu_seconds"]} for name, each in figures.items()}
