"""`tune` searches for settings by learning and scoring on validation in each trial. It publishes nothing."""

from typing import cast

from trainer.config import Job
from trainer.errors import InputError
from trainer.learning.search import Trial
from trainer.learning.space import space_of
from trainer.recipes.session import Options, Session, follow
from trainer.runs.run import TUNES
from trainer.runs.start import Opened


def tune(job: Job, options: Options) -> Trial:
    """Run the search, and return the best trial on every worker."""
    space = space_of(job)
    if job.split.validation == 0:
        raise InputError("tune chooses on the validation part; set split.validation.")

    def recipe(session: Session, opened: Opened) -> Trial:
        prepared, worker = session.prepare(opened.listing), session.start_worker()
        from trainer.learning import rounds
        from trainer.learning.trials import Search

        sources = rounds.sources_of(job, prepared.cache, session.team)
        return Search(prepared, space, session.run.rounds, session.run.checkpoints, worker, sources).best()

    return cast(Trial, follow(job, options, TUNES, {"tune.space": repr(space)}, recipe).need("summary")["result"])
