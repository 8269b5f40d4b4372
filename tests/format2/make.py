"""Makes stored.tar.xz with the release that wrote format 2.

Copy this folder and tests/support into a checkout of b072fb9, and run `python -m tests.format2.make` there.
The archive has a drafted job on generated shops. Its output holds a blend in service with its twin, and a run, a
backtest and a search that were each stopped part of the way. Beside it lies what that release predicted.
"""

import contextlib
import os
import shutil
import tarfile
from pathlib import Path
from unittest import mock

PLACE = "/tmp/shardfit-format2"  # where the stored folder was made
ARCHIVE = Path(__file__).parent / "stored.tar.xz"
DRAFTED = ["window.horizon=3", "model.effort=quick", "model.units=8", "output=output"]
SMALL = ["model.kind=mlp", "model.units=4", "train.epochs=2", "tune.trials=2"]  # of the backtest and the search


@contextlib.contextmanager
def stopped_after(owner, method, when=lambda *_: True):
    import trainer

    original = getattr(owner, method)

    def stopping(*arguments):
        original(*arguments)
        if when(*arguments):
            raise trainer.RetryableError("stopped")

    with mock.patch.object(owner, method, stopping), contextlib.suppress(trainer.RetryableError):
        yield


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith(("/cache", "/report.html")) else member


def store():
    from trainer.commands.backtest import backtest
    from trainer.commands.init import draft
    from trainer.commands.predict import predict
    from trainer.commands.tune import tune
    from trainer.commands.worker import Options
    from trainer.monitoring.rounds import Rounds

    import trainer
    from tests.support.shops import shops
    from trainer.training.checkpoints import Saver

    Path("shops").mkdir()
    shops(4, 70).to_csv("shops/000.csv", index=False)
    Path("job.yaml").write_text(draft(["shops"], DRAFTED))
    job = trainer.Job.load("job.yaml")
    assert trainer.train(job, run_id="first")["refit"]
    predict(job, f"{PLACE}/forecast.csv")
    predict(job, f"{PLACE}/test.csv", part="test")
    with stopped_after(Saver, "save", lambda saver, checkpoint: checkpoint.progress.epochs == 2 and not saver.wait()):
        trainer.train(trainer.Job.load("job.yaml", ["train.seed=1"]), run_id="stopped")
    small = trainer.Job.load("job.yaml", SMALL)
    with stopped_after(Rounds, "report"):
        backtest(small, {"origins": 2, "every": None, "fit_once": False}, Options("stopped"))
    with stopped_after(Rounds, "report"):
        tune(small, Options("stopped"))


def main():
    Path(PLACE).mkdir()
    try:
        os.chdir(PLACE)
        store()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(PLACE, ".", filter=anonymous)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main()
