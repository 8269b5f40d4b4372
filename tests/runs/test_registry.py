"""Publishing, rolling back and pruning, with a crash or a rival at every storage operation."""

import errno
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.publishing import FILES, before_operation, crash, finish, promote
from trainer import storage
from trainer.commands import runs
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.runs import history, registry
from trainer.runs.registry import Current
from trainer.runs.run import FOLDER_FORMAT, Run
from trainer.storage import operations


@pytest.fixture(params=["disk", "faulty_bucket", "s3_bucket"])
def output(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "out")
    if request.param == "faulty_bucket":
        request.getfixturevalue("faulty_server").page_size = 20
    return request.getfixturevalue(request.param) + "/out"


def loadable(output):
    """The run behind each version that a server would load, having checked that each is whole."""
    folders = {}
    for entry in storage.list_under(f"{output}/models"):
        version, _, name = entry.url.removeprefix(f"{output}/models/").partition("/")
        folders.setdefault(int(version), {})[name] = storage.read(entry.url).decode()
    assert all(len(set(files.values())) == 1 for files in folders.values())
    models = {version: files for version, files in folders.items() if "saved_model.pb" in files}
    assert all(set(files) == FILES for files in models.values())
    if now := registry.current(output):
        assert models[now.version]["saved_model.pb"] == now.run_id
    return {version: files["saved_model.pb"] for version, files in models.items()}


CHANGES = ("write", "swap", "delete")  # A crash before a read leaves what one before the next change does.


def test_publishing_and_going_back(output):
    assert registry.current(output) is None
    with pytest.raises(InputError, match="nothing to roll back"):
        registry.rollback(output)
    promote(output, "a", "b", "c")
    assert storage.read_json(f"{output}/current.json") == {"format": 1, "version": 3, "run_id": "c", "previous": 2}
    assert registry.publish(output, "c", None) == Current(3, "c", 2)
    assert registry.publish(output, "a", Current(2, "b", 1)) is None
    assert registry.rollback(output) == Current(4, "b", 3)
    promote(output, "d")
    assert [registry.rollback(output).run_id for _ in range(2)] == ["b", "a"]
    with pytest.raises(InputError, match="no model left"):
        registry.rollback(output)
    assert loadable(output) == dict(enumerate("abcbdba", 1))
    assert [registry.published_version(output, run_id) for run_id in "bde"] == [2, 5, None]


def test_a_crash_while_publishing(output):
    for step in itertools.count():
        folder = f"{output}/{step}"
        promote(folder, "a")
        finish(folder, "b")
        with before_operation(step, crash, CHANGES) as reached:
            registry.publish(folder, "b", Current(1, "a", None))
        assert loadable(folder)[1] == "a"
        registry.finish_pending(folder)
        assert max(loadable(folder)) == registry.current(folder).version
        assert registry.publish(folder, "b", Current(1, "a", None)) == Current(2, "b", 1)
        assert loadable(folder) == {1: "a", 2: "b"}
        if not reached:
            break
    assert step == 2 + len(FILES)


def test_a_rollback_repeated_after_a_crash_goes_back_once(output):
    for step in range(2 + len(FILES)):
        folder = f"{output}/{step}"
        promote(folder, "a", "b", "c")
        with before_operation(step, crash, CHANGES) as reached:
            registry.rollback(folder)
        assert reached
        assert loadable(folder)[3] == "c"
        assert registry.rollback(folder) == Current(4, "b", 3)


def test_a_crash_while_pruning(output):
    for step in itertools.count():
        folder = f"{output}/{step}"
        promote(folder, "a", "b")
        with before_operation(step, crash, CHANGES) as reached:
            history.prune(folder, keep=0)
        assert loadable(folder)[2] == "b"
        history.prune(folder, keep=0)
        assert (storage.list_folders(f"{folder}/runs"), storage.list_folders(f"{folder}/models")) == (["b"], ["2"])
        if not reached:
            break


def test_a_rival_at_every_step_of_publishing(tmp_path):
    winners = set()
    for step in itertools.count():
        folder, first, results = f"{tmp_path}/{step}", Current(1, "a", None), {}
        promote(folder, "a")
        finish(folder, "b", "c")

        def attempt(run_id="c", folder=folder, first=first, results=results):
            results[run_id] = registry.publish(folder, run_id, first)

        with before_operation(step, attempt) as reached:
            attempt("b")
        (winner,) = [run_id for run_id, result in results.items() if result]
        assert loadable(folder) == {1: "a", 2: winner}
        assert registry.current(folder) == results[winner]
        winners.add(winner)
        if not reached:
            break
    assert winners == {"b", "c"}


@pytest.mark.parametrize("order", [1, -1])
def test_pruning_never_takes_the_run_that_a_rollback_restores(order, tmp_path):
    for step in itertools.count():
        folder = f"{tmp_path}/{step}"
        promote(folder, "a", "b")

        def roll_back(folder=folder):
            with suppress(InputError, RetryableError):
                registry.rollback(folder)

        first, second = [roll_back, lambda folder=folder: history.prune(folder, keep=1)][::order]
        with before_operation(step, second) as reached:
            first()
        now = registry.current(folder)
        assert max(loadable(folder)) == now.version
        assert len(storage.list_under(f"{folder}/runs/{now.run_id}/model")) == len(FILES)
        if not reached:
            break


def test_concurrent_runs_each_get_a_version(output, request):
    def insist(run_id):
        while not (published := registry.publish(output, run_id, registry.current(output))):
            pass
        return published.version, run_id

    finish(output, *"abcd")
    if output.startswith("gs://"):
        request.getfixturevalue("faulty_server").misbehave(0.1)
    with ThreadPoolExecutor(4) as pool:
        versions = dict(pool.map(insist, "abcd"))
    assert loadable(output) == versions
    assert sorted(versions) == [1, 2, 3, 4]
    assert registry.current(output) == Current(4, versions[4], 3)


def test_a_half_published_run_that_was_deleted_blocks_nothing(output):
    finish(output, "a")
    with before_operation(2, crash, CHANGES):
        registry.publish(output, "a", None)
    storage.delete(f"{output}/runs/a/model/saved_model.pb")
    promote(output, "b")
    assert loadable(output) == {2: "b"}
    assert registry.published_version(output, "a") is None


def test_a_watcher_on_a_disk_sees_a_version_whole_or_not_at_all(tmp_path):
    seen = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        finish(str(folder), "a")

        def watch(version=folder / "models/1"):
            files = frozenset(str(path.relative_to(version)) for path in version.rglob("*.*"))
            seen.add(files if version.exists() else None)

        with before_operation(step, watch) as reached:
            registry.publish(str(folder), "a", None)
        assert os.listdir(folder / "models") == ["1"]
        if not reached:
            break
    assert seen == {None, frozenset(FILES)}


def test_what_a_killed_copy_left_is_cleared(tmp_path):
    finish(str(tmp_path), "a")
    with before_operation(1, crash, CHANGES):
        registry.publish(str(tmp_path), "a", None)
    for name in ("1/variables/variables.index", ".shardfit-1.0123.tmp/variables/half"):
        storage.write(f"{tmp_path}/models/{name}", b"half")
    registry.finish_pending(str(tmp_path))
    assert (loadable(str(tmp_path)), os.listdir(tmp_path / "models")) == ({1: "a"}, ["1"])


def fill_up(folder, monkeypatch, spare):
    """Runs a and b were promoted, and c's model finds no room: the disk has `spare` bytes after its decision."""

    def used():
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def fsync(_):
        if used() > room:
            raise OSError(errno.ENOSPC, "No space left on device")

    output = str(folder)
    promote(output, "a", "b")
    finish(output, "c")
    for run_id in "ac":
        storage.write(f"{output}/runs/{run_id}/model/variables/variables.index", bytes(1000))
    room = used() + (folder / "history/2.json").stat().st_size + spare
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(operations, "_TRANSFERS", 1)
    with pytest.raises(RetryableError, match=r"Cannot write .*/models/3/.*the disk is full"):
        registry.publish(output, "c", registry.current(output))
    assert (used(), sorted(os.listdir(folder / "models"))) == (room - spare, ["1", "2"])
    return output


@pytest.mark.parametrize("spare", [0, 500])
def test_on_a_full_disk_readers_go_on_and_pruning_frees_the_room(spare, tmp_path, monkeypatch, caplog):
    output = fill_up(tmp_path, monkeypatch, spare)
    registry.try_finish_pending(output)
    assert "Version 3 (run c) is not in service yet" in caplog.text
    assert [run["current"] for run in history.list_runs(output)] == [False, True, False]
    assert history.prune(output, keep=0) == ["a"]
    registry.try_finish_pending(output)
    assert (registry.current(output), storage.list_folders(f"{output}/models")) == (Current(3, "c", 2), ["2", "3"])


def test_rolling_back_a_model_that_found_no_room_withdraws_it(tmp_path, monkeypatch):
    output = fill_up(tmp_path, monkeypatch, 500)
    assert registry.rollback(output) == Current(2, "b", 1)
    assert (registry.published_version(output, "c"), loadable(output)) == (None, {1: "a", 2: "b"})


def test_files_from_elsewhere(output):
    storage.write(f"{output}/models/7/saved_model.pb", b"by hand")
    promote(output, "a")
    assert registry.current(output) == Current(8, "a", None)
    storage.write_json(f"{output}/current.json", {"format": 2})
    with pytest.raises(InputError, match="Upgrade shardfit"):
        registry.current(output)
    storage.write_json(f"{output}/current.json", {"version": "8"})
    with pytest.raises(ShardfitError, match="damaged"):
        registry.current(output)
    storage.delete(f"{output}/current.json")
    registry.finish_pending(output)
    assert registry.current(output) == Current(8, "a", None)


def test_listing_and_pruning(output, monkeypatch):
    assert runs.table(history.list_runs(output)) == "No runs yet."
    promote(output, "a", "b", "c")
    finish(output, "d")
    Run(output, "0").claim()
    assert runs.table(history.list_runs(output)[2:4]).splitlines() == [
        "   run  started (UTC)     status    mse   outcome",
        "*  c    2026-01-03 06:00  finished  0.25  current, as version 3",
        "   d    2026-01-04 06:00  finished  0.25  not promoted: no better",
    ]
    assert history.list_runs(output)[-1]["status"] == "unfinished"
    assert history.prune(output, keep=9) == []
    assert history.prune(output, keep=3) == ["a"]
    assert registry.rollback(output).run_id == "b"
    with pytest.raises(InputError, match="pruned"):
        registry.rollback(output)
    assert history.prune(output, keep=0) == ["c", "d"]
    assert loadable(output) == {2: "b", 4: "b"}
    monkeypatch.setattr(history, "ABANDONED_SECONDS", -60)
    assert history.prune(output, keep=0) == ["0"]


def test_runs_shows_the_score_that_a_job_trains_for_and_what_changed(tmp_path):
    job = {"columns": {"target": "y", "features": "x"}, "model": {"quantiles": [0.1, 0.9]}}
    wider = job | {"model": job["model"] | {"units": 128}}
    for day, settings in enumerate([job, wider, {"damaged": 1}, wider | {"train": {"epochs": 20}}], 1):
        Run(str(tmp_path), str(day)).write("job", {"format": FOLDER_FORMAT, "job": settings})
        summary = {"status": "finished", "started": f"2026-01-0{day}", "test": {"mse": 9, "pinball": day / 10}}
        Run(str(tmp_path), str(day)).write("summary", summary | {"run_id": str(day)})
    listed = history.list_runs(str(tmp_path))
    assert [run["changed"] for run in listed] == [{}, {"model.units": {"before": 64, "now": 128}}, {}, {}]
    header, _, second, *_ = (" ".join(line.split()) for line in runs.table(listed).splitlines())
    assert header.endswith("status pinball mse changed outcome")
    assert second.endswith("finished 0.2 9 model.units 64 -> 128 -")
