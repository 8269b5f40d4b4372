"""Makes stored.tar.xz with the release that wrote run format 3, archive format 1 and scores of format 2.

Copy this folder, tests/format2 and tests/support into a checkout of b74908f,
and run `python -m tests.format3.make` there.
The archive has a drafted job with totals on generated shops. Its output holds a blend in service with its twin, two
issued origins with their scores, and a run, a backtest and a search that were each stopped part of the way. Beside it
lies what that release predicted and tracked. pretrained.tar.xz has a run of the tiny Chronos-2, and its forecast.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

from tests.format2.make import anonymous, stopped_after

PLACE = "/tmp/shardfit-format3"  # where the stored folder was made
ARCHIVE = Path(__file__).parent / "stored.tar.xz"
PRETRAINED = Path(__file__).parent / "pretrained.tar.xz"
DRAFTED = ["window.horizon=3", "model.effort=quick", "model.units=8", "forecast.totals=[[]]", "output=output"]
SMALL = ["model.kind=mlp", "model.units=4", "train.epochs=2", "tune.trials=2"]  # of the backtest and the search


def store():
    import trainer
    from tests.support.shops import shops
    from trainer.data.origins import plan_of
    from trainer.drafting import draft
    from trainer.learning.rounds import Rounds
    from trainer.recipes.backtest import backtest
    from trainer.recipes.predict import predict
    from trainer.recipes.session import Options
    from trainer.recipes.tune import tune
    from trainer.training.checkpoints import Saver

    def deliver(first, last):
        sales = shops(4, last)
        sales[sales.index % last >= first].to_csv(f"shops/{first:03d}.csv", index=False)

    def is_midway(saver, checkpoint):
        return checkpoint.progress.epochs == 2 and not saver.wait()

    def is_outer(rounds, *_):
        return rounds._what != "Candidate"

    Path("shops").mkdir()
    deliver(0, 70)
    Path("job.yaml").write_text(draft(["shops"], DRAFTED))
    job = trainer.Job.load("job.yaml")
    assert trainer.train(job, run_id="first")["refit"]
    trainer.issue(job)
    deliver(70, 71)
    trainer.issue(job)
    deliver(71, 74)
    Path("track.json").write_text(json.dumps(trainer.track(job)))
    predict(job, f"{PLACE}/forecast.csv")
    predict(job, f"{PLACE}/test.csv", [f"{PLACE}/shops/000.csv"], part="test")

    with stopped_after(Saver, "save", is_midway):
        trainer.train(trainer.Job.load("job.yaml", ["train.seed=1"]), run_id="stopped")
    small = trainer.Job.load("job.yaml", SMALL)
    with stopped_after(Rounds, "_store", is_outer):
        backtest(small, plan_of(2, None, False, (), None), Options("stopped"))
    with stopped_after(Rounds, "_store", is_outer):
        tune(small, Options("stopped"))


def store_pretrained():
    import trainer
    from tests.support import tiny_chronos
    from trainer.recipes.predict import predict

    job = tiny_chronos.untuned_job(Path(PLACE))
    trainer.train(job, run_id="first")
    predict(job, f"{PLACE}/forecast.csv")
    shutil.rmtree("output/cache")


def pack(make, to):
    Path(PLACE).mkdir()
    try:
        os.chdir(PLACE)
        make()
        with tarfile.open(to, "w:xz") as archive:
            archive.add(PLACE, ".", filter=anonymous)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    pack(store, ARCHIVE)
    pack(store_pretrained, PRETRAINED)
