"""`demo --verify` passes on a CPU, and fails if the losses or the export are off."""

import re
import shutil

import pytest

from tests.support import shardfit
from trainer import Job, storage
from trainer.errors import InputError
from trainer.recipes.verify import verify

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, shardfit("demo", folder, "--verify", "--run-id=r").stdout


def test_two_workers_on_a_cpu_are_verified(demo):
    lines = ("Device: +CPU, 2 in all", "Throughput: [1-9]", r"Input wait: \d", "Losses: +differ", "Export: +has")
    assert len(re.findall(".*\n".join(["is verified", *lines]), demo[1])) == 1


def changed(demo, tmp_path, name, change):
    path = str(demo[0] / "job.yaml")
    job = Job.load(path, [f"output={shutil.copytree(demo[0] / 'output', tmp_path / 'output')}"])
    change(record := storage.read_json(url := f"{job.output}/runs/r/{name}.json"))
    storage.write_json(url, record)
    return path, job, "r", print


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda summary: summary["history"][5].update(train_loss=0.0061), r"Losses: .* by up to 5\.\d+%"),
        (lambda summary: summary["test"].update(mae=0.072), r"Export: .* 0\.070\d+ on a CPU, .* measured 0\.07200"),
    ],
)
def test_other_losses_or_another_error_fail(demo, tmp_path, change, told):
    with pytest.raises(InputError, match=f"(?s)not verified.*{told}"):
        verify(*changed(demo, tmp_path, "summary", change))


def test_a_changed_job_has_no_losses_to_compare_and_an_export_that_does_not_load_fails(demo, tmp_path):
    arguments = changed(demo, tmp_path, "job", lambda record: record["job"]["train"].update(epochs=3))
    (tmp_path / "output/runs/r/model/saved_model.pb").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"not compared, since the job changes train.epochs\nExport: +fails on a CPU"):
        verify(*arguments)
