"""Commands that only read, on an output that takes no writes."""

import errno
import os

import pytest

from tests.support import log_lines, shardfit
from tests.support.stations import deliver, job_at, job_file, rows, train
from trainer import storage
from trainer.errors import AccessError
from trainer.recipes.check import check
from trainer.recipes.predict import predict
from trainer.recipes.preview import preview
from trainer.runs import registry
from trainer.storage import local


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Run a is in service, b's publication is half done, and there are rows that the cache has not seen."""
    folder = tmp_path_factory.mktemp("read-only")
    deliver(folder, "old.csv", rows(0, 60))
    train(folder, "a")
    storage.copy_folder(f"{folder}/output/runs/a", f"{folder}/output/runs/b", "summary.json")
    release = storage.read_json(f"{folder}/output/history/1.json") | {"version": 2, "run_id": "b", "previous": 1}
    storage.write_json(f"{folder}/output/history/2.json", release)
    deliver(folder, "new.csv", rows(60, 70))
    return folder


@pytest.mark.parametrize("refusal", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_predict_check_and_preview_give_what_they_give_on_a_writable_output(place, refusal, tmp_path, monkeypatch):
    def create(path, original=local._create):
        if path.is_relative_to(place):
            raise OSError(refusal, os.strerror(refusal))
        return original(path)

    def results(job):
        assert predict(job, str(tmp_path / "next.csv"))["run_id"] == "a"
        return (tmp_path / "next.csv").read_text(), check(job)["examples"], list(preview(job, "test", 3, False))

    before = storage.list_under(str(place))
    with monkeypatch.context() as patch:
        patch.setattr(local, "_create", create)
        refused = results(job_at(place))
    assert storage.list_under(str(place)) == before
    storage.upload_folder(place / "output", str(tmp_path / "copy"))
    storage.delete(f"{tmp_path}/copy/history/2.json")
    assert refused == results(job_at(place).model_copy(update={"output": str(tmp_path / "copy")}))


def test_runs_in_a_bucket_that_may_only_be_read(place, faulty_server, faulty_bucket, tmp_path):
    faulty_server.page_size = 100
    storage.upload_folder(place / "output", f"{faulty_bucket}/output")
    faulty_server.inject(*[403] * 100, on="^(POST|PUT|DELETE)")
    done = shardfit("runs", job_file(tmp_path, faulty_bucket))
    assert "current, as version 1" in done.stdout
    [warning] = log_lines(done.stderr)
    assert "Version 2 (run b) is not in service yet" in warning["message"]
    with pytest.raises(AccessError):
        registry.rollback(f"{faulty_bucket}/output")
