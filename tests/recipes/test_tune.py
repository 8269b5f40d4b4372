"""The search: what it may see, how it resumes, and the job that it prints."""

import json

import pytest
import yaml

import trainer
from tests.support import shardfit
from tests.support.stations import day, deliver, job_at, job_file, rows
from trainer import InputError, Job, RetryableError
from trainer.commands.job_text import with_overrides
from trainer.config import document
from trainer.learning import search
from trainer.learning.trials import Search
from trainer.recipes.session import Options
from trainer.recipes.tune import tune

SPACE = {"train.learning_rate": {"low": 0.0001, "high": 0.03, "log": True}, "model.units": [4, 8]}
SEARCH = {"train": {"epochs": 2}, "tune": {"trials": 3, "space": SPACE}}
TABLE = rows(0, 100)


def trials(folder):
    stored = [json.loads(path.read_text()) for path in sorted(folder.glob("output/tunes/t/rounds/*.json"))]
    return [(each["settings"], each["score"] and pytest.approx(each["score"], rel=1e-3)) for each in stored]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    deliver(folder, "a.csv", TABLE)
    return folder, tune(job_at(folder, **SEARCH), Options("t"))


def test_the_best_trial_has_the_validation_score_that_training_gives(done):
    folder, best = done
    assert best["score"] == min(score.expected for _, score in trials(folder))
    assert sorted(path.name for path in (folder / "output").iterdir()) == ["cache", "shardfit-job.json", "tunes"]
    train = {"epochs": 2, "learning_rate": best["settings"]["train.learning_rate"]}
    job = job_at(
        folder, train=train, model={"units": best["settings"]["model.units"]}, split={"test": 0, "end": day(90)}
    )
    summary = trainer.train(job.model_copy(update={"output": str(folder / "other")}))
    assert (summary["test"], summary["validation"]["mse"]) == (None, pytest.approx(best["score"], rel=1e-4))
    assert summary["baseline"]["examples"] == summary["validation"]["examples"]


def test_a_stopped_search_with_other_test_rows_makes_the_same_trials(done, tmp_path, monkeypatch):
    deliver(tmp_path, "a.csv", TABLE.assign(flow=TABLE.flow.mask(TABLE.date >= day(90), 1e6)))
    job, fitted, numbers = job_at(tmp_path, **SEARCH), Search._scored, []

    def counted(*given):
        numbers.append(given[3])
        if numbers == [1, 2]:
            raise RetryableError("lost")
        return fitted(*given)

    monkeypatch.setattr(Search, "_scored", counted)
    with pytest.raises(RetryableError):
        tune(job, Options("t"))
    tune(job, Options("t"))
    assert numbers == [1, 2, 2, 3]
    assert [(settings, score.expected) for settings, score in trials(tmp_path)] == trials(done[0])


def test_a_diverging_trial_does_not_end_the_search(tmp_path):
    deliver(tmp_path, "a.csv", TABLE)
    train = {"epochs": 1, "optimizer": "sgd", "clip_norm": 0}
    job = job_at(tmp_path, train=train, tune={"trials": 6, "space": {"train.learning_rate": [1e12, 0.01]}})
    assert tune(job, Options("t"))["settings"] == {"train.learning_rate": 0.01}
    assert ({"train.learning_rate": 1e12}, None) in trials(tmp_path)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model.unit": [4]}, "model.unit is not a setting. Did you mean 'units'"),
        ({"train.learning_rte": [0.1]}, "Did you mean 'learning_rate'"),
        ({"model.dropout": [0.1, 2]}, "model.dropout is 2"),
        ({"window.horizon": [1, 2]}, "cannot be compared"),
    ],
)
def test_a_wrong_space_is_refused_before_any_data_is_read(tmp_path, space, message):
    with pytest.raises(InputError, match=message):
        trainer.tune(job_at(tmp_path, tune={"space": space}))


def test_a_trial_is_poor_beside_the_median_of_those_with_its_loss(tmp_path):
    job = job_at(tmp_path, train={"epochs": 6})
    peers = [{"losses": [9, loss, 0], "loss_kind": search.loss_kind(job)} for loss in (1, 2, 3)]
    assert [search.is_poor(job, losses, peers) for losses in ([10], [9, 2.1], [9, 1.9], [1.9, 5])] == [0, 1, 0, 0]
    assert not search.is_poor(job, [], peers)  # A pretrained model is asked before its first epoch.
    assert not search.is_poor(job_at(tmp_path, train={"epochs": 6, "loss": "mae"}), [9, 2.1], peers)


def test_the_printed_job_keeps_comments_and_spellings():
    text = (
        "# Ours.\nname: 010\ndata:\n  files: 'a/*.csv'  # nightly\n  missing: [NO, 1_000, -9999.0]\n"
        "split: {test: 2020-01-03T12:00:00, validation: 0.10}\ntrain:\n  # Too slow?\n  learning_rate: 0.1  # a guess\n"
    )
    changes = ["train.learning_rate=1e-05", 'model.kind="mlp"', "scaling.log=[y]", "train.relative_loss=true"]
    printed = with_overrides(text, changes)
    assert printed.startswith(text.partition("  learning_rate")[0])
    assert "# a guess" in printed
    expected = document.parse(text, "")
    for change in changes:
        document.apply(expected, change)
    assert document.parse(printed, "") == expected
    assert yaml.safe_load(printed)["train"]["learning_rate"] == 1e-5


@pytest.mark.slow
def test_two_workers_print_the_same_job(done, tmp_path):
    deliver(tmp_path, "a.csv", TABLE)
    printed = shardfit("tune", job_file(tmp_path, tmp_path, **SEARCH), "--workers=2", "--run-id=t").stdout
    (tmp_path / "best.yaml").write_text(printed)
    best = Job.load(tmp_path / "best.yaml")
    assert {"train.learning_rate": best.train.learning_rate, "model.units": best.model.units} == done[1]["settings"]
    assert [(settings, score.expected) for settings, score in trials(tmp_path)] == trials(done[0])
