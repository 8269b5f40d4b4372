"""shardfit deletes and overwrites only what it wrote, and an output belongs to one job."""

import os
import shutil
import tarfile
import time

import pytest

import trainer
from tests.support import ROOT, shardfit, write_job
from tests.support.publishing import before_operation, crash, finish, promote
from trainer import storage
from trainer.cluster.team import Team
from trainer.data.cache import Cache
from trainer.errors import InputError
from trainer.recipes.demo import write_demo
from trainer.runs import history, registry
from trainer.runs.owner import check_owner, claim_output, named
from trainer.runs.run import Run
from trainer.runs.start import open_run
from trainer.storage import layout

ROWS = "t,y,z\n" + "".join(f"{time},{time % 7},{time % 3}\n" for time in range(80))
SETTINGS = {
    "columns": {"time": "t", "target": "y", "features": "y"},
    "window": {"length": 3},
    "model": {"kind": "mlp", "units": 2},
    "train": {"refit": True, "epochs": 1},
    "tune": {"trials": 1, "space": {"model.units": [3, 4]}},
}
FOREIGN = ["notes.txt", "prices.parquet", "best.json", "2024.json", "mine.safetensors", "old/summary.json"]


@pytest.fixture(params=["disk", "bucket"])
def output(request, tmp_path):
    return str(tmp_path / "out") if request.param == "disk" else request.getfixturevalue("bucket") + "/out"


def names_in(output):
    return {entry.url.removeprefix(f"{output}/") for entry in storage.list_under(output)}


def litter(output, folders):
    """Puts other people's files into these folders, and into those above them. Returns their names."""
    folders = {"/".join(folder.split("/")[:depth]) for folder in folders for depth in range(6)}
    names = {f"{folder}/{name}".lstrip("/") for folder in folders for name in FOREIGN}
    names -= {name for name in names if name.endswith("rounds/2024.json")}  # That could be a round.
    for name in names:
        storage.write(f"{output}/{name}", b"[]")
    return names


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """An output that every command has written to, while other people's files lay in its folders."""
    folder = tmp_path_factory.mktemp("used")
    job = write_job(folder, {"data/a.csv": ROWS}, **SETTINGS, cache={"keep": "1s"})
    inside = ["cache/files", "cache/uses", "runs/1/checkpoints/refit", "runs/1/scalers", "history", "models/x"]
    foreign = litter(job.output, inside)
    for name in foreign:
        os.utime(f"{job.output}/{name}", (0, 0))
    trainer.train(job, run_id="1")
    trainer.backtest(job, 1)
    trainer.tune(job)
    return job, foreign


def test_the_commands_leave_other_files_alone_and_write_only_listed_names(used):
    job, foreign = used
    assert {storage.read(f"{job.output}/{name}") for name in foreign} == {b"[]"}
    model = storage.OwnFiles(f"{job.output}/models/1", layout.MODEL)
    urls = {f"{job.output}/{name}" for name in names_in(job.output) - foreign}
    unlisted = {
        url.removeprefix(f"{job.output}/") for url in urls if not layout.is_own(job.output, url) and url not in model
    }
    assert unlisted == {"history/1.json", layout.OWNER, layout.CURRENT, layout.LAST_FINISHED}


def test_pruning_takes_all_of_its_own_and_nothing_else(used, output, monkeypatch):
    job, _ = used
    own = {name for name in names_in(job.output) - used[1] if not name.startswith(("backtests", "tunes"))}
    for name in own:
        storage.write(f"{output}/{name}", storage.read(f"{job.output}/{name}"))
    foreign = litter(output, {name.rpartition("/")[0] for name in own})
    others = ["runs/exp1/results.csv", "runs/exp2/summary.json", "runs/exp2/model/saved_model.pb", "runs/a b/c"]
    for name in [*others, f"cache/downloads/{'0' * 32}.json", "models/1/assets.extra/tf_serving_warmup_requests"]:
        storage.write(f"{output}/{name}", b'{"status": "finished"}')
        foreign.add(name)
    promote(output, "b")
    monkeypatch.setattr(history, "ABANDONED_SECONDS", -60)
    assert [run["run_id"] for run in history.list_runs(output)] == ["b", "1"]
    assert history.prune(output, keep=0) == ["1"]
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    Cache(job.model_copy(update={"output": output})).prune(later)
    left = names_in(output)
    assert foreign <= left
    assert {name for name in left - foreign if name.startswith(("runs/1", "models/1", "cache"))} == set()


def test_a_copy_of_a_run_and_a_link_to_one_are_not_pruned(tmp_path):
    promote(str(tmp_path), "a", "b")
    Run(str(tmp_path), "a").claim()
    shutil.copytree(tmp_path / "runs/a", tmp_path / "runs/a-kept")
    (tmp_path / "runs/best").symlink_to(tmp_path / "runs/b")
    assert history.prune(str(tmp_path), keep=0) == ["a"]
    assert len(list(tmp_path.glob("runs/*/model/saved_model.pb"))) == 3


def test_a_file_in_a_half_copied_model_stays(tmp_path):
    finish(str(tmp_path), "a")
    with before_operation(1, crash, ("write", "swap")):
        registry.publish(str(tmp_path), "a", None)
    storage.write(f"{tmp_path}/models/1/notes.txt", b"mine")
    registry.finish_pending(str(tmp_path))
    assert names_in(f"{tmp_path}/models/1") == {"notes.txt", "saved_model.pb", "variables/variables.index"}


@pytest.mark.parametrize(
    "name",
    ["runs/x/summary.json", "runs/x/scores.csv", "runs/x/model/saved_model.pb", *layout.TOP_LEVEL[-3:]],
)
def test_a_run_that_would_overwrite_someones_file_is_refused(tmp_path, output, name):
    job = write_job(tmp_path, {"data/a.csv": ROWS}, **SETTINGS, output=output)
    storage.write(f"{output}/{name}", b'{"mine": 1}')
    with pytest.raises(InputError, match=name):
        open_run(job, Run(output, "x"), Team())
    assert names_in(output) == {name}


@pytest.mark.parametrize(
    "command",
    ["train", "train --run-id 1", "backtest --origins 1", "tune", "predict --to f.csv", "rollback", "runs --prune 0"],
)
def test_another_job_is_refused(used, command):
    job, _ = used
    before, (name, *flags) = storage.list_under(job.output), command.split()
    done = shardfit(name, "job.yaml", "--set", "name=south", *flags, status=2, cwd=os.path.dirname(job.output))
    assert "belongs to the job 'test', and this job is 'south'" in done.stderr
    assert storage.list_under(job.output) == before


def test_the_first_job_owns_an_output_until_another_takes_it_over(tmp_path, output):
    north, south = (write_job(tmp_path, **SETTINGS, name=name, output=output) for name in ("north", "south"))
    claim_output(north)
    with pytest.raises(InputError, match=r'write {"name": "south"} to \S*/shardfit-job.json'):
        claim_output(south)
    storage.write(f"{output}/shardfit-job.json", b'{"name": "south"}')
    claim_output(south)
    with pytest.raises(InputError, match="belongs to the job 'south'"):
        claim_output(north)


def test_an_earlier_releases_output_has_an_owner_and_is_pruned(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/format1/stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setattr(history, "ABANDONED_SECONDS", -60)
    for path in tmp_path.glob("*/job.yaml"):
        job = trainer.Job.load(path)
        check_owner(job.output, job.name)
        with pytest.raises(InputError, match="belongs to the job"):
            check_owner(job.output, "south")
        promote(job.output, "z")
        assert "first" in history.prune(job.output, keep=0)
        assert (os.listdir(f"{job.output}/runs"), os.listdir(f"{job.output}/models")) == (["z"], ["2"])


def test_in_python_a_job_without_a_name_is_known_by_its_data_and_target(used, tmp_path, monkeypatch):
    job, _ = used
    (tmp_path / "output").mkdir()
    (tmp_path / "output/job").symlink_to(job.output)
    monkeypatch.chdir(tmp_path)
    same = SETTINGS | {"data": {"files": job.data.files}}
    assert trainer.train(same, run_id="1")["name"] == "test"
    for other in (same | {"data": {"files": "south"}}, same | {"columns": {"target": "z", "features": "z"}}):
        with pytest.raises(InputError, match="belongs to a job that learns y from"):
            trainer.train(other)
    with pytest.raises(InputError, match="belongs to a job that learns y from"):
        named(job, from_source=True, chose_output=False)
    for call in (trainer.train, trainer.tune, trainer.predict):
        with pytest.raises(InputError, match="belongs to the job 'test'"):
            call(same | {"name": "south"})


@pytest.mark.parametrize("name", ["job.yaml", "rivers/rhine.csv", "basins.csv"])
def test_the_demo_does_not_mix_with_someones_own_job_or_data(tmp_path, name):
    for _ in range(2):
        write_demo(str(tmp_path / "demo"))
    storage.write(f"{tmp_path}/mine/{name}", b"name: mine")
    with pytest.raises(InputError, match="Name another folder"):
        write_demo(str(tmp_path / "mine"))
    assert names_in(f"{tmp_path}/mine") == {name}
