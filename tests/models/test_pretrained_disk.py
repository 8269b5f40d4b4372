"""An output holds pretrained weights once, and once more in each version."""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import trainer
from tests.support import tiny_chronos
from trainer import storage
from trainer.errors import InputError
from trainer.recipes.predict import predict
from trainer.runs import registry, storing
from trainer.runs.history import prune
from trainer.serving import stored


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An output with the runs `a` and `b`, the first of them in service, and the files as they were exported."""
    folder, exported, export = tmp_path_factory.mktemp("disk"), {}, storing.export

    def recording(predictor, path):
        pretrained = export(predictor, path)
        exported.update(files_in(path))
        return pretrained

    job = tiny_chronos.untuned_job(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storing, "export", recording)
        trainer.train(job, run_id="a")
    shutil.copytree(folder / "output/runs/a", folder / "output/runs/b")
    summary = folder / "output/runs/b/summary.json"
    storage.write_json(str(summary), storage.read_json(str(summary)) | {"run_id": "b"})
    return job, exported


@pytest.fixture
def job(trained, tmp_path):
    """The job, with a copy of its output in another place."""
    return trained[0].model_copy(update={"output": str(shutil.copytree(trained[0].output, tmp_path / "moved"))})


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_weights_lie_once_in_the_output_and_once_in_each_version(trained, job):
    registry.publish(job.output, "b", registry.current(job.output))
    assert registry.rollback(job.output).run_id == "a"
    weights, files = load_file(f"{job.model.source}/model.safetensors"), files_in(job.output)
    for name in (name for name in weights if "layer.1.self_attention" not in name):  # those are folded together
        holders = [path.partition("/")[0] for path, data in files.items() if weights[name].tobytes() in data]
        assert sorted(holders) == ["models"] * 3 + ["pretrained"], name
    assert len(files["runs/a/model/variables/own.bin"]) < 0.5 * len(files[f"models/1/{stored._VARIABLES}"])
    assert [files_in(f"{job.output}/models/{version}") for version in (1, 2, 3)] == [trained[1]] * 3


def test_a_version_is_whole_in_a_bucket_too(trained, job, bucket, tmp_path):
    storage.upload_folder(Path(job.output), f"{bucket}/output")
    registry.publish(f"{bucket}/output", "b", registry.current(job.output))
    storage.download_folder(f"{bucket}/output/models/2", tmp_path / "copy")
    assert files_in(tmp_path / "copy") == trained[1]


def test_pruning_keeps_the_weights_until_their_last_run_goes(job, tmp_path):
    output = Path(job.output)
    shutil.rmtree(output / "cache")
    (output / "pretrained/notes.txt").write_text("mine")
    assert prune(job.output, 0) == ["b"]
    assert predict(job, str(tmp_path / "next.csv"))["rows"] == 2
    storage.write(f"{output}/runs/other/model/saved_model.pb", b"of another kind")
    registry.publish(job.output, "other", registry.current(job.output))
    assert prune(job.output, 0) == ["a"]
    assert not (output / "runs/a").exists()
    assert list(files_in(output / "pretrained")) == ["notes.txt"]


def test_lost_weights_are_named(job, tmp_path):
    shutil.rmtree(f"{job.output}/pretrained")
    with pytest.raises(InputError, match=r"runs/a/model needs .*pretrained/\w+.*, which is gone"):
        predict(job, str(tmp_path / "next.csv"))
