"""Pretrained weights are fetched once, recorded, and refused with the way out where they are wrong."""

import hashlib
import json
import shutil
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from tests.support import tiny_chronos, write_job
from tests.support.servers import Recorded, RecordingServer
from trainer import Job, storage
from trainer.cluster.launcher import free_ports
from trainer.cluster.team import Team
from trainer.config.sections import Train
from trainer.data.cache import Cache
from trainer.errors import InputError, RetryableError
from trainer.models.pretrained.source import fetch
from trainer.runs.history import prune_pretrained
from trainer.runs.run import Run
from trainer.runs.start import Opened, note_finished, open_run

COMMIT = "c0ffee" * 6 + "c0de"
SECTIONS = {"columns": {"target": "y", "features": "y"}, "window": {"length": 8}}


def job_of(folder, source, **sections):
    return write_job(folder, model={"kind": "pretrained", "source": str(source)}, **SECTIONS | sections)


def fetched(job):
    cache = Cache(job)
    source = fetch(job, cache, Team())
    return source.provenance, hashlib.sha256(source.path.read_bytes()).hexdigest()


@pytest.fixture
def weights(tmp_path):
    return Path(tiny_chronos.write(tmp_path / "models/tiny"))


def point_at(address, monkeypatch, folder):
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


@pytest.fixture
def hub(weights, tmp_path, monkeypatch):
    """Holds acme/tiny, at main and at v1."""

    class Handler(Recorded, BaseHTTPRequestHandler):
        def do_HEAD(self):
            model, _, rest = self.path[1:].partition("/resolve/")
            revision, _, name = rest.partition("/")
            checks = {
                "RepoNotFound": model == "acme/tiny",
                "RevisionNotFound": revision in ("main", "v1", COMMIT),
                "EntryNotFound": (weights / name).is_file(),
            }
            fault = next((code for code, passed in checks.items() if not passed), None)
            body = b"" if fault else (weights / name).read_bytes()
            self.send_response(int(model[5:]) if model.startswith("busy/") else 404 if fault else 200)
            fault = "Busy" if model.startswith("busy/") else fault
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()}
            for key, value in ({"X-Error-Code": fault} if fault else headers).items():
                self.send_header(key, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server = RecordingServer(Handler)
    point_at(server.address, monkeypatch, tmp_path / "hub")
    yield server
    server.stop()


def test_the_hub_is_asked_once_and_later_runs_use_the_cache(hub, weights, tmp_path):
    job, digest = job_of(tmp_path, "acme/tiny@v1"), hashlib.sha256((weights / "model.safetensors").read_bytes())
    origin = {"source": "acme/tiny@v1", "revision": COMMIT, "sha256": digest.hexdigest(), "license": "cc0-1.0"}
    assert fetched(job) == (origin, origin["sha256"])
    assert ("HEAD", "/acme/tiny/resolve/v1/model.safetensors") in hub.requests
    hub.requests.clear()
    shutil.rmtree(tmp_path / "hub")
    Cache(job).prune(time.time())
    assert (fetched(job), hub.requests) == ((origin, origin["sha256"]), [])


def test_weights_that_no_run_uses_any_more_are_pruned(weights, tmp_path, monkeypatch):
    job = job_of(tmp_path, weights)
    fetched(job)
    next_week = time.time() + 7 * 86_400
    monkeypatch.setattr(time, "time", lambda: next_week)
    prune_pretrained(job.output)
    assert storage.list_under(f"{job.output}/pretrained")
    Cache(job).prune(next_week)
    prune_pretrained(job.output)
    assert storage.list_under(str(tmp_path / "output")) == []


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("acme/tinny", "acme/tinny is no folder, and Hugging Face has no such model.*Set model.source"),
        ("acme/tiny@v9", "acme/tiny has no revision 'v9'"),
        ("./nowhere", "nowhere has no config.json. Set model.source"),
    ],
)
def test_a_wrong_name_is_refused(hub, tmp_path, source, told):
    with pytest.raises(InputError, match=told):
        fetched(job_of(tmp_path, source))


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_tried_again_later(hub, tmp_path, monkeypatch, status):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    with pytest.raises(RetryableError, match=f"cannot serve busy/{status} just now"):
        fetched(job_of(tmp_path, f"busy/{status}"))


@pytest.mark.parametrize("kind", ["pretrained", "auto"])
def test_replaced_weights_are_a_change(weights, tmp_path, kind):
    job = write_job(tmp_path, {"data/a.csv": "y\n1\n"}, model={"kind": kind, "source": str(weights)}, **SECTIONS)
    note_finished(open_run(job, Run(job.output, "1"), Team()).run)
    assert open_run(job, Run(job.output, "2"), Team(), if_changed=True)["status"] == "unchanged"
    tiny_chronos.write(weights, seed=1)
    assert isinstance(open_run(job, Run(job.output, "2"), Team(), if_changed=True), Opened)


def test_without_a_hub_the_way_out_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    point_at(f"http://127.0.0.1:{free_ports(1)[0]}", monkeypatch, tmp_path / "hub")
    with pytest.raises(InputError, match=r"cannot fetch acme/tiny from Hugging Face.*hf download acme/tiny --local"):
        fetched(job_of(tmp_path, "acme/tiny"))


def test_a_folder_beside_the_job_is_not_taken_for_an_id_and_is_fetched_again_when_it_changes(weights, tmp_path):
    job = job_of(tmp_path, "models/tiny")
    before, _ = fetched(job)
    tiny_chronos.write(weights, seed=1)
    (weights / "README.md").unlink()
    after, digest = fetched(job)
    assert (after["source"], after["license"]) == (str(weights), None)
    assert before["sha256"] != after["sha256"] == digest


def test_source_and_output_may_lie_in_a_bucket(weights, tmp_path, bucket):
    storage.upload_folder(weights, f"{bucket}/tiny")
    assert (
        fetched(job_of(tmp_path, f"{bucket}/tiny/", output=f"{bucket}/output"))[1]
        == fetched(job_of(tmp_path, weights))[1]
    )


def cut(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])


def without_a_tensor(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file({name: each for name, each in tensors.items() if name != "shared.weight"}, folder / "model.safetensors")


def configured(**changes):
    return lambda folder: (folder / "config.json").write_text(json.dumps(tiny_chronos.CONFIG | changes))


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (cut, "cut short or damaged.*download it again"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), "cut short or damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "config.json").write_text("{"), "not of the Chronos-2 architecture.*Invalid JSON"),
        (configured(architectures=["ChronosBoltModelForForecasting"]), "not of the Chronos-2 architecture.*Bolt"),
        (configured(d_ff=64), r"does not fit its config.json: \S+ is \(32, 24\), and should be \(64, 24\)"),
        (without_a_tensor, "shared.weight is absent"),
    ],
)
def test_wrong_files_are_refused_and_not_cached(weights, tmp_path, spoil, told):
    spoil(weights)
    with pytest.raises(InputError, match=f"^model.source: .*{told}"):
        fetched(job_of(tmp_path, weights))
    assert not (tmp_path / "output").exists()


def test_a_damaged_copy_in_the_cache_is_made_anew(weights, tmp_path):
    job = job_of(tmp_path, weights)
    whole = fetched(job)
    [copy] = (tmp_path / "output").rglob("*.safetensors")
    copy.write_bytes(copy.read_bytes()[:-4])
    assert fetched(job) == whole
    copy.write_bytes(copy.read_bytes()[:-4] + b"\0\0\0\0")
    with pytest.raises(RetryableError, match="damaged"):
        fetched(job)
    assert fetched(job) == whole


def test_the_kind_has_its_own_defaults_and_a_stored_job_keeps_what_was_set():
    job = Job(model={"kind": "pretrained"}, train=Train(steps_per_epoch=None, batch_size=256), **SECTIONS)
    assert (job.train.learning_rate, job.train.batch_size, job.train.steps_per_epoch) == (1e-4, 256, None)
    assert Job.model_validate(job.model_dump(mode="json")).model_dump() == job.model_dump()
    assert Job(model={"kind": "pretrained", "adapt": "all"}, **SECTIONS).train.learning_rate == 1e-5
    assert (job.loss, Job(**SECTIONS).loss, Job(**SECTIONS).train.learning_rate) == ("mae", "mse", 0.003)


@pytest.mark.parametrize(
    ("sections", "told"),
    [
        ({"columns": {"target": "y", "features": "x"}}, "list the targets under columns.features"),
        ({"columns": {"target": "y", "features": "x"}, "window": None}, "add a window"),
        ({"columns": {"target": "y", "features": "y", "types": {"y": "category"}}}, "predicts numbers"),
        ({"train": {"loss": "poisson"}}, "poisson does not fit"),
    ],
)
def test_a_job_that_it_cannot_do_is_refused(tmp_path, sections, told):
    with pytest.raises(InputError, match=told):
        job_of(tmp_path, "acme/tiny", **sections)
