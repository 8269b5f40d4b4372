"""These types describe the `summary.json` of a run or a backtest."""

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from trainer.data.prepare import RowCounts
from trainer.learning.records import Standing
from trainer.models.pretrained.source import Provenance
from trainer.scoring.metrics import Scores
from trainer.training.progress import Epoch, Throughput


class ColumnDrift(TypedDict):
    """ColumnDrift says how far one column's newest values lie from those that the model in service trained on."""

    distance: float | None
    usual_distance: float | None
    missing_share: float
    missing_share_before: float
    outside_share: float | None
    new_categories: list[str]
    moved: bool


class SomeSeries(TypedDict):
    """SomeSeries counts some series, and names the first few."""

    count: int
    names: list[str]  # of the first few


class Drift(TypedDict):
    """Drift says how the newest data differs from what the model in service trained on."""

    run_id: str  # of the model in service
    rows: int
    newest: str  # which rows, in words
    columns: dict[str, ColumnDrift]
    series_appeared: SomeSeries
    series_vanished: SomeSeries


class Compared(TypedDict):
    """Compared holds the scores of the new model and of the model in service, on the same examples."""

    run_id: str  # of the model in service
    examples: int
    new: Scores
    current: Scores
    noise: NotRequired[float | None]  # the share by which chance may part their mean errors; None if it cannot be told


class Verdict(TypedDict):
    """A Verdict says whether the gate promoted a model, and why."""

    promoted: bool
    reason: str
    metric: str
    compared: Compared | None
    version: int | None


class Summary(TypedDict, total=False):
    """A Summary is what a run prints and stores. A finished run has neither `error` nor `same_as`."""

    format: int
    name: str
    run_id: str
    status: Literal["finished", "failed", "unchanged"]
    error: str
    same_as: str
    started: str
    finished: str
    workers: int
    device: str
    resumed_from_step: int
    warm_start: str | None  # the run whose weights it began with
    cold_start: str | None  # why it began without such weights, although the job asked for a warm start
    data: RowCounts
    delta_versions: dict[str, int | None]  # by each table's folder; only of a job that reads Delta tables
    loss: str
    pretrained: Provenance  # only of a model that has such weights
    leaderboard: list[Standing]  # of auto, best first
    best_epoch: int
    history: list[Epoch]
    throughput: Throughput
    test: Scores | None
    validation: Scores | None  # only without a test part
    baseline: Scores | None  # on the same part
    below_baseline: str | None  # in words, if the model loses to it
    taken_as_known: list[str]  # the known-future inputs without versions, whose final values the scores rest on
    refit: bool  # whether the run's model has also learnt from the held-out rows
    importance: dict[str, float | None] | None  # by column: the rise of the loss when it is shuffled
    drift: Drift | None
    promotion: Verdict


class OriginScores(TypedDict):
    """OriginScores holds the scores of the model and of its baseline at one origin of a backtest."""

    origin: str | float
    test: Scores
    baseline: Scores
    fitted: NotRequired[bool]  # whether the model was trained anew at this origin


class Backtest(TypedDict):
    """A Backtest is the result that the `backtest` command prints and stores."""

    origins: list[OriginScores]
    test: Scores  # over all origins
    baseline: Scores
    report: str  # its address
    taken_as_known: NotRequired[list[str]]  # as in a Summary


@dataclass(frozen=True)
class Asked:
    """Asked says what to forecast, and what else is wanted."""

    part: str | None = None  # a part of the split, or "all"; without it, each series' last window or each plain row
    samples: int | None = None  # that many paths, in place of quantiles
    is_scored: bool = False  # which needs the rows' targets
    lists_left_out: bool = False
    baseline: str | None = None  # a simple forecast to put beside the model's
    explains: bool = False  # whether each forecast's parts are added
