"""`evaluate`: a network's scores on a part, beside its baseline's. Each worker takes a share."""

from dataclasses import dataclass

from trainer.cluster.team import Team
from trainer.config import Part
from trainer.data.prepare import Prepared
from trainer.models.inference import Inference
from trainer.models.network import Network
from trainer.monitoring import log
from trainer.pipeline.views import SERIES
from trainer.scoring import baseline
from trainer.scoring.mase import mase_scales
from trainer.scoring.scores import Scorer, Scores, observed_in


@dataclass(frozen=True)
class Evaluation:
    part: Part
    model: Scorer
    baseline: Scorer
    baseline_name: str

    def summaries(self) -> tuple[Scores, Scores]:
        """The model's scores, and the baseline's."""
        return self.model.summary(), Scores(name=self.baseline_name) | self.baseline.summary()


def scored_part(prepared: Prepared) -> Part | None:
    """The test part or, failing that, the validation part."""
    return "test" if prepared.counts("test").any() else "validation" if prepared.counts("validation").any() else None


def evaluate(prepared: Prepared, network: Network, part: Part, team: Team) -> Evaluation:
    classes, inference = network.preprocessing.classes, Inference(prepared, network)
    scales = mase_scales(prepared, part, team)
    scorer = Scorer.of(prepared, classes, scales)
    share = min(int(prepared.counts(part).sum()), prepared.job.split.max_examples or 1 << 62) // team.size
    with log.progress_bar(share, 0, f"Scoring the {part} part", "example") as bar:
        for batch, outputs in inference.outputs(part, team):
            scorer.add(batch[SERIES], observed_in(prepared.job, batch), inference.predictions(batch, outputs))
            bar.update(len(outputs))
    name, theirs = baseline.score(prepared, classes, part, scales, team)
    return Evaluation(part, scorer.merged(team), theirs, name)
