"""The tasks that score a model in memory, run by a team of one."""

import tempfile

from trainer.cluster.team import Team
from trainer.scoring.importance import Importance
from trainer.scoring.tasks import Scoring
from trainer.training.checkpoints import Checkpoints


def evaluate(prepared, model, part):
    with tempfile.TemporaryDirectory() as folder:
        scoring = Scoring.of_part(prepared, model, part, Checkpoints(folder).results)
        Team().run("Scoring", scoring.tasks)
        return scoring.evaluation()


def importance(prepared, model, part):
    found = Importance(prepared, model, part)
    Team().run("Shuffling", found.tasks)
    return found.rises()
