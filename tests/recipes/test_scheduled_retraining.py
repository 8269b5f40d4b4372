"""A week of scheduled retraining in a bucket, with nobody watching."""

import json

import pandas as pd
import pytest

from tests.support import shardfit
from tests.support.stations import BAD, day, deliver, in_service, job_at, job_file, rows
from trainer import storage
from trainer.commands import runs
from trainer.errors import InputError
from trainer.recipes.predict import predict
from trainer.recipes.session import Options
from trainer.recipes.train import train as work
from trainer.runs import history, registry

JOB = {"data": {"duplicates": "last"}, "split": {"start": "100d"}}


@pytest.mark.slow
def test_a_week(bucket, emulator, tmp_path):
    output = f"{bucket}/output"

    def fetched():
        """The shards that were downloaded since the last look."""
        names = [url.rpartition("/")[2] for url in emulator.downloads() if url.startswith(f"{bucket}/data/")]
        emulator.requests.clear()
        return sorted(names)

    def night(run_id, **changes):
        return work(job_at(bucket, **JOB | changes), Options(run_id, if_changed=True))

    def part(name, run_id):
        predict(job_at(bucket, **JOB), str(tmp_path / "part.csv"), part=name, run_id=run_id)
        return pd.read_csv(tmp_path / "part.csv")

    def span(name, run_id):
        times = part(name, run_id).time
        return times.min(), times.max()

    def highest_model():
        """What a server that loads the highest version has."""
        version = max(map(int, storage.list_folders(f"{output}/models")))
        return storage.read(f"{output}/models/{version}/variables/variables.data-00000-of-00001")

    def model_of(run_id):
        return storage.read(f"{output}/runs/{run_id}/model/variables/variables.data-00000-of-00001")

    # The first run, which learns little.
    deliver(bucket, "000.csv", rows(0, 60))
    deliver(bucket, "060.csv", rows(60, 120))
    first = night("first", train={"epochs": 1, "learning_rate": 0.001})
    assert first["data"]["examples"] == {"train": 3 * 78, "validation": 3 * 10, "test": 3 * 10}
    assert first["drift"] is None
    assert span("test", "first") == (day(110), day(119))
    assert (in_service(bucket), fetched()) == ((1, "first"), ["000.csv", "060.csv"])

    # A day without data.
    idle = night("idle", train={"epochs": 1, "learning_rate": 0.001})
    assert idle == {"status": "unchanged", "run_id": "idle", "same_as": "first"}
    assert storage.list_folders(f"{output}/runs") == ["first"]
    assert (in_service(bucket), fetched()) == ((1, "first"), [])

    # New data: every part moves with it, and the oldest days leave the training part.
    deliver(bucket, "120.csv", rows(120, 130))
    fresh = night("fresh")
    assert [span(name, "fresh") for name in ("train", "test")] == [(day(32), day(109)), (day(120), day(129))]
    assert fresh["promotion"]["compared"]["examples"] == 30
    assert not any(column["moved"] for column in fresh["drift"]["columns"].values())
    assert (in_service(bucket), fetched()) == ((2, "fresh"), ["120.csv"])

    # Corrected data, in a later file and in a file written anew; and the oldest file is removed.
    correction = rows(125, 126, "A").assign(flow=12.5)
    deliver(bucket, "120_corrections.csv", correction)
    deliver(bucket, "060.csv", rows(60, 120).assign(flow=lambda table: table.flow.round(1)))
    storage.delete(f"{bucket}/data/000.csv")
    corrected = night("corrected", promotion={"compare": False})
    assert [corrected["data"][key] for key in ("files", "rows", "duplicate_rows")] == [3, 3 * 70 + 1, 1]
    assert part("test", "corrected").set_index(["series", "time"]).flow_actual["A", day(125)] == 12.5
    assert span("train", "corrected") == (day(62), day(109))
    assert (in_service(bucket), fetched()) == ((3, "corrected"), ["060.csv", "120_corrections.csv"])

    # A corrupt delivery fails the run, names the place, and leaves the model alone.
    corrupt = rows(130, 140).astype({"rain": str})
    corrupt.loc[1, "rain"] = "x"
    deliver(bucket, "130.csv", corrupt)
    with pytest.raises(InputError, match=r"130\.csv, line 3, column 'rain'"):
        night("corrupt")
    assert (in_service(bucket), fetched()) == ((3, "corrected"), ["130.csv"])

    # It is delivered again, but one sensor has drifted; and the model of that night is worse.
    deliver(bucket, "130.csv", rows(130, 140).assign(heat=lambda table: table.heat + 2.5))
    worse = night("worse", train=BAD)
    assert [name for name, column in worse["drift"]["columns"].items() if column["moved"]] == ["heat"]
    assert (worse["status"], worse["promotion"]["promoted"]) == ("finished", False)
    assert "is worse than version 3's" in worse["promotion"]["reason"]
    page = storage.read(f"{output}/runs/worse/report.html").decode()
    assert "<h2>Not promoted</h2>" in page and "has moved in heat." in page
    assert highest_model() == model_of("corrected") != model_of("worse")
    assert (in_service(bucket), fetched()) == ((3, "corrected"), ["130.csv"])
    assert night("again", train=BAD)["same_as"] == "worse"

    # A rollback, as an operator does it; a second one goes further back.
    job = job_file(tmp_path, bucket, **JOB | {"train": BAD})
    assert json.loads(shardfit("rollback", job).stdout) == {"version": 4, "run_id": "fresh", "previous": 3}
    assert highest_model() == model_of("fresh")
    assert predict(job_at(bucket, **JOB), str(tmp_path / "next.csv"))["run_id"] == "fresh"
    registry.rollback(output)
    assert highest_model() == model_of("first")

    # The next night without data does not undo it.
    done = shardfit("train", job, "--if-changed")
    assert json.loads(done.stdout)["status"] == "unchanged"
    assert "unchanged since the run worse" in done.stderr
    assert (in_service(bucket), fetched()) == ((5, "first"), [])

    lines = {line.lstrip("* ").split()[0]: line for line in runs.table(history.list_runs(output)).splitlines()[1:]}
    assert list(lines) == ["first", "fresh", "corrected", "corrupt", "worse"]
    assert lines["first"].endswith("current, as version 5")
    assert "failed" in lines["corrupt"] and "130.csv, line 3" in lines["corrupt"]
    assert "not promoted: Its mase" in lines["worse"]
