"""This module lists what to fit for a job: its own kind or, for `model.kind: auto`, several kinds with budgets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trainer.config import Job
from trainer.config.kinds import KINDS, LINEAR, LONG_RUN_TREES, RECENT_FORECASTER, SEASONAL_NAIVE, SMOOTHING, Kind
from trainer.features.preprocessing import Preprocessing
from trainer.models.spec import Spec
from trainer.models.trees import MOST_ROWS

_EPOCHS = 5  # A network's budget of steps is spread over this many epochs.
_MOST_PASSES = {"quick": 15, "normal": 40, "best": 40}  # the most passes over the examples, by effort
_BATCH_VALUES, _FEW_WINDOWS = 1 << 17, 300
_LARGE_BATCH = 2048  # A step of fewer examples gains nothing from an all-reduce.
# Trees get one forest for each MOST_ROWS values of the training part, but within these limits, and average them.
_FORESTS = {"quick": (1, 1), "normal": (1, 8), "best": (2, 32)}
_STEPS = {
    "quick": {"forecaster": 500, "mlp": 500, "lstm": 200, "small lstms": 0, "fine-tuned": 0},
    "normal": {"forecaster": 1500, "mlp": 2000, "lstm": 1000, "small lstms": 3500, "fine-tuned": 0},
    "best": {"forecaster": 4000, "mlp": 6000, "lstm": 4000, "small lstms": 7000, "fine-tuned": 300},
}


@dataclass(frozen=True)
class Candidate:
    """A Candidate is a kind of model to fit, with a job that has its settings. Outside `auto`, its name is empty."""

    name: str
    kind: Kind
    job: Job
    prior: float = 1  # its weight in the blend before validation is taken into account
    cost: int = 0  # its rank by running time; 0 if it is so cheap that it is never left out to save time

    @property
    def scope(self) -> str:
        """The name under which the candidate's weights and checkpoints are stored."""
        return self.name.replace(" ", "_")

    @property
    def together(self) -> bool:
        """Whether all workers fit it together. One of `auto`'s is a task, unless it has large steps or many forests."""
        if self.kind.solved:
            return self.job.model.members > 1
        is_large = not self.name or self.kind.pretrained or self.job.train.batch_size >= _LARGE_BATCH
        return bool(self.job.train.epochs) and is_large

    @property
    def may_lag(self) -> bool:
        """Whether it is given up early if it is far behind. Only the usual effort has costly ones and saves on them."""
        return self.job.model.effort == "normal" and self.cost > 1 and not self.together


def candidates(job: Job, preprocessing: Preprocessing, examples: int) -> list[Candidate]:
    """Return the candidates to fit. `examples` is the number of examples in the training part."""
    if not job.kind.blends:
        return [Candidate("", job.kind, job)]
    effort, columns, steps = job.model.effort, job.columns, _STEPS[job.model.effort]

    def fixed(name: str, kind: Kind, prior: float, cost: int = 0, **train: object) -> Candidate:
        settings = {"warm_start": False, "xla": False} | train
        return Candidate(name, kind, job.changed({"model.members": 1} | _under("train", settings)), prior, cost)

    def network(name: str, kind: Kind, batch: int, rate: float, decay: float, **model: object) -> list[Candidate]:
        if not steps[name]:
            return []
        batch = min(batch, max(examples // 8, 16))
        each_epoch = -(-min(steps[name], _MOST_PASSES[effort] * examples // batch) // _EPOCHS)
        train = {"epochs": _EPOCHS, "steps_per_epoch": each_epoch, "batch_size": batch}
        chosen = _under("train", train | {"learning_rate": rate, "weight_decay": decay})
        chosen |= _under("model", {"members": 3 if effort == "best" else 1} | model)
        own = job.changed({key: value for key, value in chosen.items() if not _is_written(job, key)})
        return [Candidate(name, kind, own, 0.25, 2 if job.continues_targets else 0)] if own.train.epochs else []

    def with_forests(candidate: Candidate) -> Candidate:
        fewest, most = _FORESTS[effort]
        count = min(max(round(values / MOST_ROWS), fewest), most)
        return replace(candidate, job=candidate.job.changed({"model.members": count}))

    values = examples if job.classifies else int(preprocessing.scalers["target"].count.sum())
    trees = fixed("trees", KINDS["trees"], 0.3 if job.continues_targets else 0.25, int(job.continues_targets))
    if not job.continues_targets:
        trees = with_forests(trees)
        if job.window and (columns.features or columns.known_future or columns.from_time):
            several = network("small lstms", KINDS["lstm"], 128, 0.02, 0.03, units=32, members=3)
            return [trees, *network("lstm", KINDS["lstm"], 128, 0.01, 0.03), *several]
        return [trees, *network("mlp", KINDS["mlp"], 256, 0.003, 0.1, dropout=0.1)]

    # A long window makes steps slow and unstable, and data that holds few such windows is soon learnt by heart.
    spec = Spec.of(job, job.kind, preprocessing)
    recent = spec.recent_steps
    batch = min(max(_BATCH_VALUES // (recent * len(columns.features)), 32), 256)
    is_scarce = examples * len(columns.target) < _FEW_WINDOWS * recent
    rate, decay, dropout = 0.003 * min(1, 100 / recent), *((0.5, 0.5) if is_scarce else (0.1, 0.2))
    found = [
        fixed("seasonal naive", SEASONAL_NAIVE, 0.02),
        fixed("smoothing", SMOOTHING, 0.15),
        fixed("linear", LINEAR, 0.03),
        *network("forecaster", RECENT_FORECASTER, batch, rate, decay, units=128, layers=2, dropout=dropout),
        trees,
    ]
    if spec.driven_steps:
        found.append(fixed("long-run trees", LONG_RUN_TREES, 0.4, 1))
    found[-1] = with_forests(found[-1])
    if not job.runs_pretrained:
        return found
    found.append(fixed("pretrained", KINDS["pretrained"], 0.25, 3, epochs=0))
    if steps["fine-tuned"] and job.train.epochs:
        rate = 1e-4 if job.model.adapt == "lora" else 1e-5
        budget = {"epochs": 2, "steps_per_epoch": steps["fine-tuned"] // 2, "batch_size": 32, "learning_rate": rate}
        found.append(fixed("fine-tuned", KINDS["pretrained"], 0.25, 4, **budget))
    return found


def _under(section: str, settings: Mapping[str, object]) -> dict[str, object]:
    return {f"{section}.{key}": value for key, value in settings.items()}


def _is_written(job: Job, path: str) -> bool:
    """Say whether the job sets this key itself, and does not leave it to the default."""
    name, key = path.split(".")
    section = getattr(job, name)
    return key in section.model_fields_set and getattr(section, key) is not None
