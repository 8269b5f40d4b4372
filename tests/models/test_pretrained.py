"""The pretrained forecaster beside its makers' library, and through the whole product."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import trainer
from benchmarks.pretrained import largest_difference, model_and_batch, our_forecasts
from benchmarks.workers import Workers
from tests.support import assert_close, tiny_chronos, write_job
from trainer.errors import InputError
from trainer.models.pretrained import horizon
from trainer.models.pretrained import model as pretrained
from trainer.recipes.predict import predict

CASES, REFERENCE = tiny_chronos.cases(), np.load(tiny_chronos.REFERENCE)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_chronos.write(tmp_path_factory.mktemp("tiny"))


@pytest.mark.parametrize("name", CASES)
def test_quantiles_are_those_of_the_reference_library(source, name):
    _, ours = our_forecasts({name: CASES[name]}, source)[name]
    assert largest_difference(CASES[name], ours, REFERENCE[f"tiny_{name}"]) < 1e-4


@pytest.mark.slow
def test_the_published_weights_give_the_reference_quantiles():
    cases = tiny_chronos.real_cases()
    try:
        ours = our_forecasts(cases, "amazon/chronos-2")
    except InputError as error:
        if "Hugging Face" not in str(error):
            raise
        pytest.skip(str(error))
    for name, case in cases.items():
        assert largest_difference(case, ours[name][1], REFERENCE[f"real_{name}"]) < 1e-4


def test_a_forecast_depends_neither_on_the_batch_nor_on_padding(source):
    case = CASES["covariates"]
    _, model, batch = model_and_batch(case | {"inputs": case["inputs"] * 10, "length": 300}, source)
    batch["features"][2:] *= 1000
    batch["features"][5] = batch["known_future"][5] = np.nan
    together = model(batch).numpy()
    assert len(model.layers[-1].pieces(batch).to_list()) > 1
    assert_close(together[1], model({name: each[1:2] for name, each in batch.items()})[0], 1e-5)
    assert largest_difference(case, together[:2].transpose(0, 2, 1, 3), REFERENCE["tiny_covariates"]) < 1e-4
    assert np.isfinite(together).all()


def test_both_ways_is_the_mean_of_the_forecast_and_of_its_mirror_image(source, monkeypatch):
    case = CASES["holes"] | {"levels": (0.1, 0.5, 0.9)}
    _, model, batch = model_and_batch(case, source)
    plain, mirrored = model(batch).numpy(), -model({"features": -batch["features"]}).numpy()[..., ::-1]
    assert np.abs(plain - mirrored).mean() > 0.1
    monkeypatch.setattr(pretrained, "horizon", SimpleNamespace(**vars(horizon) | {"forecast": horizon.both_ways}))
    assert_close(model_and_batch(case, source)[1](batch), (plain + mirrored) / 2, 1e-4)


def test_an_export_gives_the_reference_quantiles_in_real_units_at_any_lead(source, tmp_path):
    case, rows = CASES["covariates"], []
    for name, each in zip("ab", case["inputs"], strict=True):
        past = pd.DataFrame({"y": each["target"][0], **each["past_covariates"]})
        table = pd.concat([past, pd.DataFrame(each["future_covariates"])], ignore_index=True)
        rows.append(table.assign(shop=name, size=len(past), t=table.index + 1000 - len(past)))
    job = write_job(
        tmp_path,
        {"data/a.csv": pd.concat(rows).to_csv(index=False)},
        columns={
            "series": "shop",
            "time": "t",
            "target": "y",
            "features": ["visits", "y", "sky"],
            "known_future": ["price", "first_sale", "display"],
            "static": "size",
            "types": {"sky": "category", "display": "category"},
        },
        window={"length": 128, "min_length": 1, "lead": 5, "horizon": 20},
        split={"validation": 0, "test": "975"},
        scaling={"method": "standard"},
        model={"kind": "pretrained", "source": source, "quantiles": list(case["levels"])},
        train={"epochs": 0},
    )
    summary = trainer.train(job)
    assert summary["promotion"]["promoted"]
    assert summary["pretrained"]["license"] == "cc0-1.0"
    predict(job, str(tmp_path / "next.csv"))
    ours = pd.read_csv(tmp_path / "next.csv").filter(like="y:q").to_numpy().reshape(2, 1, 20, -1)
    assert largest_difference(case, ours, np.sort(REFERENCE["tiny_covariates"][:, :, 4:])) < 1e-4


def tuning_job(folder, source, adapt="lora", **train):
    steps = np.arange(150)
    rows = [
        pd.DataFrame({"s": size, "t": steps, "x": steps % 3, "y": size * (9 + np.sin(steps * np.pi / 4))})[size:]
        for size in (1, 20, 70)
    ]
    return write_job(
        folder,
        {"data/a.csv": pd.concat(rows).to_csv(index=False)},
        columns={"series": "s", "time": "t", "target": "y", "features": "y", "known_future": "x"},
        window={"length": 64, "min_length": 8, "horizon": 4},
        split={"validation": "120", "test": "135"},
        model={"kind": "pretrained", "source": source, "adapt": adapt, "quantiles": [0.1, 0.9]},
        train={"epochs": 2, "steps_per_epoch": 10, "batch_size": 16, "learning_rate": 0.01} | train,
    )


def validation_losses(summary):
    return [epoch["validation_loss"] for epoch in summary["history"]]


@pytest.fixture(scope="module")
def tuned(source, tmp_path_factory):
    job = tuning_job(tmp_path_factory.mktemp("tuned"), source)
    return job, trainer.train(job, run_id="first")


def test_lora_learns_and_stores_only_its_adapters(tuned):
    job, summary = tuned
    untuned, *_, last = validation_losses(summary)
    assert last < 0.9 * untuned
    stored = load_file(f"{job.output}/runs/first/weights.safetensors")
    assert {name.rpartition(".")[2] for name in stored} == {"down", "up"}
    assert all(each.any() for each in stored.values())


@pytest.mark.slow
def test_a_batch_in_pieces_trains_like_a_whole_one(tuned, source, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "_CPU_TOKENS", 50)
    summary = trainer.train(tuning_job(tmp_path, source))
    assert validation_losses(summary) == pytest.approx(validation_losses(tuned[1]), rel=1e-3)


@pytest.mark.slow
def test_a_warm_start_goes_on_from_the_adapters_in_service(tuned, source):
    job, first = tuned
    train = job.train.model_copy(update={"warm_start": True, "epochs": 1, "steps_per_epoch": 1})
    second = trainer.train(job.model_copy(update={"train": train}))
    assert validation_losses(second)[0] == pytest.approx(min(validation_losses(first)), rel=1e-5)


@pytest.mark.slow
def test_all_weights_learn_from_the_same_start(tuned, source, tmp_path):
    untuned, *_, last = validation_losses(trainer.train(tuning_job(tmp_path, source, "all", learning_rate=0.003)))
    assert untuned == pytest.approx(validation_losses(tuned[1])[0], rel=1e-5)
    assert last < 0.9 * untuned


@pytest.mark.slow
def test_lora_on_two_workers_killed_and_resumed_has_the_losses_of_one(source, tmp_path):
    job = tuning_job(tmp_path, source, steps_per_epoch=100, checkpoint_steps=15, learning_rate=0.001)
    alone = trainer.train(job.model_copy(update={"output": str(tmp_path / "alone")}))
    with Workers(tmp_path / "job.yaml", 2, "--run-id=r").start_all() as workers:
        workers.until_step(50)
        workers.processes[1].kill()
        assert workers.statuses([0]) == [75]
    with Workers(tmp_path / "job.yaml", 2, "--run-id=r").start_all() as workers:
        summary = workers.summary()
    assert 0 < summary["resumed_from_step"] < 200
    assert validation_losses(summary) == pytest.approx(validation_losses(alone), rel=1e-3)
    assert summary["pretrained"] == alone["pretrained"]
