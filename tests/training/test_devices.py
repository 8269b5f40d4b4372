"""What differs on a GPU, as far as a CPU can show it: with logical devices, or with TensorFlow told that it has one."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
from keras.src.backend.tensorflow import rnn
from tensorflow.core.protobuf import saved_model_pb2

import trainer
from tests.support import assert_close, log_lines, shardfit, stations, tiny_chronos
from trainer.cluster.team import Team
from trainer.models import build
from trainer.models.pretrained import model as pretrained
from trainer.runs import storing
from trainer.tensorflow_import import tf
from trainer.training import devices

ON_THREE_DEVICES = """
import json, sys
import tensorflow as tf
import trainer
from trainer.serving.served import Served

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
used, outputs = set(), Served._outputs
Served._outputs = lambda self, *given: used.add(tf.identity(0.0).device[-5:]) or outputs(self, *given)
trainer.predict(sys.argv[1], part="test").to_parquet(sys.argv[2])
print(json.dumps([sorted(used), tf.config.threading.get_intra_op_parallelism_threads()]))
"""


def pretend_gpu(monkeypatch, **details):
    visible = tf.config.get_visible_devices
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible("CPU"))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: details)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("devices")
    stations.deliver(place, "a.csv", stations.rows(0, 60))
    stations.train(place, "r", train={"epochs": 1})
    return place


@pytest.mark.slow
def test_predict_shares_its_batches_among_the_devices_and_keeps_to_its_cores(place, monkeypatch):
    job = stations.job_file(place, place)
    expected = trainer.predict(job, part="test")
    shutil.rmtree(place / "output/cache/forecasts")
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "1")
    printed = subprocess.check_output([sys.executable, "-c", ON_THREE_DEVICES, job, place / "three.parquet"])
    assert json.loads(printed) == [["CPU:0", "CPU:1", "CPU:2"], 1]
    assert_close(pd.read_parquet(place / "three.parquet"), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--issue", "--to=out.csv"])
def test_predict_without_its_gpus_exits_2_before_reading(place, tmp_path, flag):
    job = stations.job_file(tmp_path, place, distribution={"gpus": 99})
    [line] = log_lines(shardfit("predict", job, flag, status=2, cwd=tmp_path).stderr)
    assert line["message"].startswith("distribution.gpus is 99, and worker 0 finds")


def test_float32_is_not_rounded_to_tf32(place):
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize(("capability", "warns"), [((7, 5), False), ((9, 0), False), ((10, 0), True), ((12, 0), True)])
def test_a_gpu_that_is_newer_than_tensorflows_kernels_is_warned_of(monkeypatch, caplog, capability, warns):
    pretend_gpu(monkeypatch, device_name="X", compute_capability=capability)
    assert devices.count_gpus(1, Team()) == 1
    assert (f"The GPU X has compute capability {capability[0]}.0" in caplog.text) == warns


def constants(folder):
    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [node for function in graph.library.function for node in function.node_def if node.op == "Const"]
    return {value for node in nodes for value in node.attr["value"].tensor.int_val}


@pytest.mark.slow
def test_chronos_exported_on_a_gpu_cuts_its_batches_for_a_cpu(tmp_path, monkeypatch):
    job = tiny_chronos.untuned_job(tmp_path)
    export = storing.export

    def on_a_gpu(predictor, *places):
        with monkeypatch.context() as patch:
            pretend_gpu(patch)
            [member] = predictor.members
            network = build.build(member.network.spec)
            assert any(getattr(layer, "for_gpu", False) for layer in network.model.layers)
            return export(replace(predictor, members=[replace(member, network=network)]), *places)

    monkeypatch.setattr(storing, "export", on_a_gpu)
    trainer.train(job)
    budgets = {pretrained._CPU_TOKENS, pretrained._GPU_TOKENS}
    assert constants(tmp_path / "output/models/1") & budgets == {pretrained._CPU_TOKENS}


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
@pytest.mark.parametrize("masked", [False, True])
def test_only_a_layer_with_a_mask_does_without_cudnn(monkeypatch, kind, masked):
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.Masking() if masked else keras.layers.Identity()])
    model.add(keras.layers.Bidirectional(kind(3)))
    monkeypatch.setattr(build.own, "build", lambda spec: model)
    monkeypatch.setattr(build.ensemble, "of", lambda members, spec: model)
    monkeypatch.setattr(build, "Network", lambda model, *rest: model)
    monkeypatch.setattr(build, "replace", lambda spec, job: spec)
    job = stations.job_at("/nowhere")
    build.build(SimpleNamespace(job=job, kind=SimpleNamespace(own=True), model=job.model))
    graph = tf.function(model, autograph=False).get_concrete_function(np.ones((1, 4, 2), np.float32)).graph
    assert ("CudnnRNN" in str(graph.as_graph_def())) != masked
