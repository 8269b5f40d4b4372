"""`backtest` learns, forecasts and scores at past origins, as the job would have done then. It publishes nothing."""

from typing import cast

from trainer.cluster.spec import ClusterSpec
from trainer.config import Job
from trainer.data.origins import Origins, Plan, check
from trainer.data.partitioned import partition
from trainer.forecasts import predictions
from trainer.recipes.session import Options, Session, follow
from trainer.runs.records import Backtest
from trainer.runs.run import BACKTESTS, FORECASTS
from trainer.runs.start import Opened


def backtest(job: Job, plan: Plan, options: Options, to: str | None = None) -> Backtest:
    """Run a backtest, and return its result on every worker. `to` names a file for all the forecasts."""
    check(job, plan)

    def recipe(session: Session, opened: Opened) -> Backtest | None:
        session.before_reading(opened.listing)
        data = partition(job, opened.listing, session.team)
        origins, worker = Origins(job, data, plan), session.start_worker()
        from trainer.recipes.backtest_steps import Rolling

        return Rolling(job, data, origins, session.run, worker).result()

    run = follow(job, options, BACKTESTS, plan, recipe)
    if to and ClusterSpec.from_environment().rank == 0:
        predictions.write(predictions.read(run.url(FORECASTS)), to)
    return cast(Backtest, run.need("summary")["result"])
