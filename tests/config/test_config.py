"""A wrong job file is refused at once, with the key and the way out."""

import subprocess
import sys

import pytest

from tests.support import shardfit
from trainer import InputError, Job

JOB = """\
name: rivers
data: {files: rivers/*.csv}
columns: {series: id, time: date, target: flow, features: [rain, heat]}
window: {length: 30}
output: gs://bucket/rivers
"""


def load(tmp_path, text=JOB, *overrides):
    (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Job.load(tmp_path / "job.yaml", overrides)


def test_paths_are_relative_to_the_file_and_one_value_does_for_a_list(tmp_path):
    job = load(tmp_path)
    assert job.data.files == (f"{tmp_path}/rivers/*.csv",)
    assert (job.columns.target, job.output) == (("flow",), "gs://bucket/rivers")


def test_set_overrides_and_adds(tmp_path):
    overrides = ("window.length=7", "train.learning_rate=1e-4", "columns.features=[a, b]", "split.test=2014-01-01")
    job = load(tmp_path, JOB, *overrides, "columns.fill.a=3", "split.validation=0")
    assert (job.window.length, job.train.learning_rate, job.columns.features) == (7, 1e-4, ("a", "b"))
    assert (job.split.test, job.split.validation, job.columns.fill) == ("2014-01-01", 0, {"a": 3})


def test_names_that_yaml_would_take_for_other_things_stay_text(tmp_path):
    job = load(tmp_path, JOB.replace("[rain, heat]", "[NO, on, 010, 1.50]"))
    assert job.columns.features == ("NO", "on", "010", "1.50")


def test_a_file_saved_on_windows_is_the_same_job(tmp_path):
    assert load(tmp_path, ("\ufeff" + JOB.replace("\n", "\r\n")).encode()) == load(tmp_path)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("window.lenght=3", r"window\.lenght.*length"),
        ("trian.epochs=3", r"trian.*train"),
        ("train.epochs=0", r"train\.epochs.*1"),
        ("train.epochs=many", r"train\.epochs.*many"),
        ("train.loss=mes", r"train\.loss.*mse"),
        ("train.learning_rate=.nan", r"train\.learning_rate"),
        ("model.kind=lsmt", r"model\.kind.*lstm"),
        ("model.unit=3", r"model\.unit .*units"),
        ("split.test=0.9", r"leave some for training"),
        ("split.test=soon", r"split\.test.*28d"),
        ("columns.features=[]", r"no input column"),
        ("columns.fill.flow=3", r"columns\.fill.*never filled"),
        ("columns.types.rian=category", r"rian.*rain"),
        ("data.gaps=fill", r"needs window\.step"),
        ("window.length=200000", r"limit is 100,000"),
        ("output=null", r"output is required"),
        ("epochs", r"key\.path=value"),
    ],
)
def test_a_wrong_setting_names_the_key_and_the_fix(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, JOB, override)


def test_a_target_cannot_be_its_own_input(tmp_path):
    with pytest.raises(InputError, match=r"its own target, 'flow'.*window\.lead=1"):
        load(tmp_path, JOB, "columns.features=flow", "window.lead=0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "window: {length: 3}\n", r"line 6.*window"),
        (JOB + "train: {epochs: 3\n", r"line \d"),
        (JOB + "train: !!python/object/apply:os.getpid []\n", r"train is \[\]"),
        ("- a\n- b\n", r"job\.yaml"),
        ("", r"job\.yaml"),
        ("name: caf\xe9".encode("latin-1"), r"UTF-8"),
    ],
)
def test_a_broken_file_says_where(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "job.yaml", "--set=window.lenght=3"]])
def test_help_and_a_wrong_job_answer_without_tensorflow(tmp_path, arguments):
    load(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "trainer", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (0 if arguments == ["--help"] else 2)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "trainer.cli" in imported
    assert not imported & {"tensorflow", "keras", "pyarrow"}


def test_an_absent_job_file_exits_2(tmp_path):
    assert "nowhere.yaml" in shardfit("check", tmp_path / "nowhere.yaml", status=2).stderr


@pytest.mark.parametrize("anchored", ["x" * 100_000, "{? " + "x" * 100_000 + " : 1}"], ids=["text", "key"])
def test_aliases_cannot_multiply_a_long_text(tmp_path, anchored):
    (tmp_path / "job.yaml").write_text(f"name: &a {anchored}\ndata:\n  missing: [{'*a,' * 1000}]\n")
    with pytest.raises(InputError, match="expands to over 1,048,576 characters"):
        Job.load(tmp_path / "job.yaml")
