"""An output holds pretrained weights for all its runs, and once more in each version."""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import trainer
from tests.support import files_in, tiny_chronos
from trainer import storage
from trainer.errors import InputError
from trainer.recipes.predict import predict
from trainer.runs import registry
from trainer.runs.history import prune
from trainer.serving import shared_weights, stored
from trainer.storage import layout
from trainer.tensorflow_import import tf


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A job whose output has the runs `a` and `b`, the first of them in service."""
    folder = tmp_path_factory.mktemp("disk")
    job = tiny_chronos.untuned_job(folder)
    trainer.train(job, run_id="a")
    shutil.copytree(folder / "output/runs/a", folder / "output/runs/b")
    summary = folder / "output/runs/b/summary.json"
    storage.write_json(str(summary), storage.read_json(str(summary)) | {"run_id": "b"})
    return job


@pytest.fixture
def job(trained, tmp_path):
    """The job, with a copy of its output in another place."""
    return trained.model_copy(update={"output": str(shutil.copytree(trained.output, tmp_path / "moved"))})


def test_no_run_holds_the_weights_and_each_version_does(job):
    registry.publish(job.output, "b", registry.current(job.output))
    assert registry.rollback(job.output).run_id == "a"
    weights, files = load_file(f"{job.model.source}/model.safetensors"), files_in(job.output)
    for name in (name for name in weights if "layer.1.self_attention" not in name):  # those are folded together
        holders = [path.partition("/")[0] for path, data in files.items() if weights[name].tobytes() in data]
        assert sorted(holders) == ["models"] * 3 + ["pretrained"] * 2, name
    assert files_in(f"{job.output}/models/1") == files_in(f"{job.output}/models/3")
    assert not any(path.is_symlink() for path in Path(job.output).rglob("*"))


def test_a_version_is_whole_in_a_bucket_too(job, bucket, tmp_path):
    storage.upload_folder(Path(job.output), f"{bucket}/output")
    registry.publish(f"{bucket}/output", "b", registry.current(job.output))
    storage.download_folder(f"{bucket}/output/models/2", tmp_path / "copy")
    assert files_in(tmp_path / "copy") == files_in(f"{job.output}/models/1")


def saved(folder, run, own):
    """Store a model of one own and three pretrained variables, in two networks, and return what it computes."""
    module, first, second = tf.Module(), [tf.Variable([1.0, 2.0]), tf.Variable(3.0)], [tf.Variable([5.0, 7.0])]
    module.own = tf.Variable(own)
    function = tf.function(lambda x: {"y": x * module.own + first[0] * first[1] - second[0]}, autograph=False)
    signature = function.get_concrete_function(x=tf.TensorSpec([2]))
    pretrained = [shared_weights.Pretrained("0" * 64, each) for each in (first, second)]
    lacking = shared_weights.save(module, pretrained, folder / run, layout.pretrained(str(folder)), signature)
    stored.store(folder / run, f"{folder}/runs/{run}/model", lacking, registry.GRAPH)
    return signature(x=tf.ones(2))["y"].numpy().tolist()


def test_a_later_run_writes_no_weights_and_a_model_server_loads_it(tmp_path):
    assert saved(tmp_path, "a", 10.0) == [8, 9]
    before = storage.list_under(f"{tmp_path}/pretrained")
    assert saved(tmp_path, "b", 20.0) == [18, 19]
    assert storage.list_under(f"{tmp_path}/pretrained") == before
    with stored.downloaded(f"{tmp_path}/runs/b/model") as folder, tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        assert session.run(signature.outputs["y"].name, {signature.inputs["x"].name: [1, 1]}).tolist() == [18, 19]


def test_weights_that_are_cut_short_are_named_and_the_next_run_mends_them(tmp_path):
    saved(tmp_path, "a", 10.0)
    file = next(tmp_path.glob("pretrained/*.bin"))
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"needs {file}, which is gone or cut short"):
        stored.copy(f"{tmp_path}/runs/a/model", f"{tmp_path}/models/1", registry.GRAPH)
    saved(tmp_path, "b", 20.0)
    stored.copy(f"{tmp_path}/runs/a/model", f"{tmp_path}/models/1", registry.GRAPH)
    assert tf.saved_model.load(tmp_path / "models/1").signatures["serving_default"](x=tf.ones(2))["y"][0] == 8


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
