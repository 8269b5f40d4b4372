"""`evaluate`: a network's scores on a part, beside its baseline's. Each worker takes a share."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data.prepare import Prepared
from trainer.models.inference import Inference
from trainer.models.network import Network
from trainer.monitoring import log
from trainer.pipeline.gather import Batch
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

    def summaries(self, with_series: bool = True) -> tuple[Scores, Scores]:
        """The model's scores, and the baseline's."""
        return self.model.summary(with_series), Scores(name=self.baseline_name) | self.baseline.summary(with_series)


def scored_part(prepared: Prepared) -> Part | None:
    """The test part or, failing that, the validation part."""
    return "test" if prepared.counts("test").any() else "validation" if prepared.counts("validation").any() else None


def evaluate(
    prepared: Prepared,
    network: Network,
    part: Part,
    team: Team,
    keep: Callable[[Iterable[tuple[Batch, Array]]], object] = lambda batches: deque(batches, 0),
) -> Evaluation:
    """`keep` goes through this worker's batches, each with its predictions."""
    classes, inference = network.preprocessing.classes, Inference(prepared, network)
    scales = mase_scales(prepared, part, team)
    scorer = Scorer.of(prepared, classes, scales)
    share = min(int(prepared.counts(part).sum()), prepared.job.split.max_examples or 1 << 62) // team.size

    def scored() -> Iterator[tuple[Batch, Array]]:
        with log.progress_bar(share, 0, f"Scoring the {part} part", "example") as bar:
            for batch, outputs in inference.outputs(part, team):
                predicted = inference.predictions(batch, outputs)
                scorer.add(batch[SERIES], observed_in(prepared.job, batch), predicted)
                bar.update(len(outputs))
                yield batch, predicted

    keep(scored())
    name, theirs = baseline.score(prepared, classes, part, scales, team)
    return Evaluation(part, scorer.merged(team), theirs, name)
