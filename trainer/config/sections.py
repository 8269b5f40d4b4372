"""Each section of a job file is a class here, which declares its settings and their defaults.

`docs/job-file.md` says what each setting means. The rules that span sections are in `rules.py`.
"""

import codecs
import math
import re
import zoneinfo
from collections.abc import Callable
from datetime import date
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from trainer import limits
from trainer.config.holidays import holiday_dates
from trainer.config.kinds import KINDS
from trainer.config.times import parse_date, parse_duration, parse_number, parse_zone
from trainer.errors import suggestion

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = get_args(Part)
ColumnType = Literal["number", "category", "number_list", "category_list"]
_MOST_LEVELS = 32
NumberMetric = Literal["mse", "mae", "wape", "mase", "pinball", "sql", "median_nse", "median_kge"]
ClassMetric = Literal["auc", "accuracy", "log_loss", "precision", "recall", "f1"]
Aggregation = Literal["sum", "mean", "min", "max", "first", "last", "rise", "time_mean"]


def _as_text(value: object) -> object:
    """Return a number, a boolean, a date or a path as text, and any other value unchanged."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | date) or hasattr(value, "__fspath__") else value


def _as_list(value: object) -> object:
    """Wrap a single value in a tuple, so that one value will do where a list is expected."""
    return () if value is None else value if isinstance(value, list | tuple) else (value,)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    seen: set[str] = set()
    for name in names:
        if name in seen or not name.strip():
            raise ValueError(f"{name!r} is empty or listed twice; name each column once")
        seen.add(name)
    return names


def _duration(text: str) -> str:
    if not parse_duration(text):
        raise ValueError(f"{text!r} is no duration; write it like 30s, 15min, 12h, 28d, 2w, 3mo or 1y")
    return text


def _is_moment(text: str) -> bool:
    """Say whether a text can mark a point in time: a date, a number, or a duration back from the data's end."""
    return any(parse(text) is not None for parse in (parse_duration, parse_date, parse_number))


T = TypeVar("T")
Text = Annotated[str, BeforeValidator(_as_text)]
Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
Names = Annotated[Many[Text], Field(max_length=limits.COLUMNS), AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    """A Section is a frozen group of settings, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Data(Section):
    """The `data` section says which files to read, and how."""

    files: Many[Text] = ()
    static: Many[Text] = ()  # tables, each joined on the key columns that it has
    join: Many[Text] = ()  # tables over time, each joined on the time too
    aggregate: dict[Text, Aggregation] = {}  # how the rows of a series within one window.step become one
    missing: Many[Text] = ()
    max_bad_rows: Count = 0
    duplicates: Literal["error", "last"] = "error"
    gaps: Literal["drop", "fill"] = "drop"
    # Under mask, wild values and an unfinished step are left out, and stray times are refused.
    outliers: Literal["mask", "keep"] = "mask"
    ready_marker: Text | None = None
    timezone: str | None = None  # of times without an offset, and of days and calendars
    wide: Literal["time", "series"] | None = None  # a table with one column per time, or per series
    # The remaining keys describe the files' format, where it cannot be detected.
    names: Names = ()
    skip_rows: Count = 0
    comment: Annotated[str, Field(min_length=1)] | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None
    list_separator: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_steps_without_rows(cls, given: Any) -> Any:
        """Default to `gaps: fill` if a step without rows has a value: the sum 0, or the value that still holds."""
        ways = given.get("aggregate") if isinstance(given, dict) else None
        fills = isinstance(ways, dict) and any(way in ("sum", "time_mean") for way in ways.values())
        return {"gaps": "fill"} | given if fills else given

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        text = "\t" if text in ("tab", r"\t") else text
        if text is not None and (len(text) != 1 or not text.isascii() or text in '"\r\n\0'):
            raise ValueError(f"{text!r} cannot part cells; give one character, such as ';', or tab")
        return text

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None and not parse_zone(name):
            near = suggestion(name, sorted(zoneinfo.available_timezones()))
            raise ValueError(f"{name!r} is no time zone; give one such as Europe/Madrid, UTC or +01:00.{near}")
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, UnicodeError):
            raise ValueError(f"{name!r} is no text encoding; try cp1252, latin-1 or utf-16") from None
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


class Columns(Section):
    """The `columns` section gives each column its role and its type, and says how its values are cleaned."""

    series: Names = ()
    time: Names = ()
    target: Annotated[Names, Field(min_length=1)]
    features: Names = ()
    static: Names = ()
    known_future: Names = ()
    calendar: Many[Literal["hour", "weekday", "monthday", "yearday"]] = ()
    holidays: Many[Text] = ()  # countries, regions and markets, such as DE-BY
    available: Text | None = None  # 0 or 1. At 0, a past target is unknown, and a coming one is forecast as 0.
    issued: Text | None = None  # in a joined table: when each row became known
    keep: Names = ()
    weight: Text | None = None  # the column that weights each value in the loss and the scores
    baseline: Text | None = None  # the forecast in use today, which is scored beside the model
    types: dict[Text, ColumnType] = {}
    recode: dict[Text, dict[Text, Text | None]] = {}
    fill: dict[Text, Annotated[int, Field(ge=0, le=limits.WINDOW_STEPS)]] = {}
    defaults: dict[Text, Text] = {}
    minimum: dict[Text, float] = {}  # cells and predictions below it are raised to it
    maximum: dict[Text, float] = {}  # cells and predictions above it are lowered to it
    holes: Literal["drop", "mask"] = "drop"  # what becomes of a plain row that lacks an input number
    max_categories: Annotated[int, Field(ge=1, le=limits.CATEGORIES)] = 10_000

    @model_validator(mode="before")
    @classmethod
    def _fill_every_input(cls, given: Any) -> Any:
        """Expand `fill: 24` to 24 for each feature and each known-future column."""
        if isinstance(given, dict) and isinstance(given.get("fill"), int):
            groups: list[Any] = [_as_list(given.get(group)) for group in ("features", "known_future")]
            return {**given, "fill": {str(name): given["fill"] for group in groups for name in group}}
        return given

    @model_validator(mode="before")
    @classmethod
    def _available_is_no_input(cls, given: Any) -> Any:
        """Take `available` out of the inputs. Only its 1s have targets, so a network could learn nothing from it."""
        if not isinstance(given, dict) or given.get("available") is None:
            return given
        groups: dict[str, Any] = {group: _as_list(given.get(group)) for group in ("features", "static", "known_future")}
        available = _as_text(given["available"])
        return given | {group: [each for each in groups[group] if _as_text(each) != available] for group in groups}

    @field_validator("holidays")
    @classmethod
    def _known_holidays(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            holiday_dates(name)
        return tuple(dict.fromkeys(names))

    @property
    def from_time(self) -> str | None:
        """The key that asks for inputs made from the time, `columns.calendar` or `columns.holidays`, or None."""
        return "columns.calendar" if self.calendar else "columns.holidays" if self.holidays else None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of all input columns: the features, then the static and the known-future ones."""
        return self.features + self.static + self.known_future

    @property
    def planned(self) -> tuple[str, ...]:
        """The columns that are read for the steps ahead: the known-future ones, and `available`."""
        return (*self.known_future, self.available) if self.available else self.known_future

    @property
    def beside(self) -> tuple[str, ...]:
        """The columns of `weight`, `baseline` and `available`, which are read beside each target to score it."""
        return tuple(name for name in (self.weight, self.baseline, self.available) if name)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value of each column that has a minimum or a maximum."""
        return {
            name: (self.minimum.get(name, -math.inf), self.maximum.get(name, math.inf))
            for name in self.minimum | self.maximum
        }

    def type_of(self, name: str) -> ColumnType:
        """Return a column's type.

        Unless `types` says otherwise, a series key is a category and the rest are numbers.
        """
        return self.types.get(name, "category" if name in self.series else "number")


class Window(Section):
    """The `window` section says how many steps an example looks back, and which steps it predicts."""

    length: Positive
    lead: Count = 1
    horizon: Positive = 1
    step: Text | None = None
    min_length: Count | None = None  # known steps that an example needs; without it, all
    season: Positive | None = None  # in steps; without it, the usual one for the step

    @field_validator("step")
    @classmethod
    def _step(cls, text: str | None) -> str | None:
        if text is None or text == "observed" or (parse_number(text) or 0) > 0:
            return text
        return _duration(text)

    @model_validator(mode="after")
    def _not_too_long(self) -> Self:
        if self.span > limits.WINDOW_STEPS:
            raise ValueError(f"spans {self.span:,} steps, and the limit is {limits.WINDOW_STEPS:,}; shorten it")
        return self

    @property
    def reach(self) -> int:
        """The number of steps from the last input to the last target."""
        return self.lead + self.horizon - 1

    @property
    def past_steps(self) -> int:
        """The number of steps that lie in the past: all of the window's, but for the last if that is predicted."""
        return self.length if self.lead else self.length - 1

    @property
    def span(self) -> int:
        """The number of steps from the first input to the last target, both counted."""
        return self.length + self.reach


class Files(Section):
    """A Files gives a part of the split its own files, as in `test: {files: GLOB}`."""

    files: Annotated[Many[Text], Field(min_length=1)]


class Split(Section):
    """The `split` section says which rows are held out for validation and for test."""

    # A float is a share; a text is a duration or a first time.
    validation: float | str | Files = 0.15
    test: float | str | Files = 0.15
    by: Names = ()
    start: Text | None = None
    end: Text | None = None
    max_examples: Positive | None = None  # the most that are scored in each of validation and test

    @field_validator("validation", "test", mode="before")
    @classmethod
    def _part(cls, given: object) -> object:
        if isinstance(given, Files) or (isinstance(given, dict) and set(given) == {"files"}):
            return Files.model_validate(given)
        if isinstance(given, int | float) and 0 <= given < 1:
            return float(given)
        text = _as_text(given)
        if isinstance(text, str) and _is_moment(text):
            return text
        raise ValueError(
            f"{given!r} is none of: a share below 1 (0.15, or 0 for none), a duration (28d), "
            "a first time (2014-01-01), {files: GLOB}"
        )

    @field_validator("start", "end")
    @classmethod
    def _bound(cls, text: str | None) -> str | None:
        if text is not None and not _is_moment(text):
            raise ValueError(f"{text!r} is neither a time (2014-01-01) nor a duration (730d)")
        return text

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        shares = sum(part for part in (self.validation, self.test) if isinstance(part, float))
        if shares >= 1:
            raise ValueError(f"validation and test take {shares:g} of the data; leave some for training")
        return self

    @property
    def by_time(self) -> bool:
        """Whether validation or test is given as a time or a duration."""
        return isinstance(self.validation, str) or isinstance(self.test, str)


class Scaling(Section):
    """The `scaling` section says how numbers are scaled before the model sees them."""

    method: Literal["standard", "minmax", "none"] = "standard"
    per_series: bool = False
    log: Names = ()
    load: dict[Literal["features", "static", "known_future", "target"], Text] = {}


def _unless_own(value: object, validate: Callable[[object], object], info: ValidationInfo) -> object:
    """Validate a value, unless `model.kind` names the user's own model."""
    return value if ":" in (info.data.get("kind") or "") else validate(value)


# A user's own model is free to give these keys another meaning.
BuiltIn = Annotated[T, WrapValidator(_unless_own), PlainSerializer(lambda value: value)]


class Model(Section):
    """The `model` section chooses the model. Only a user's own model may have keys beyond those declared here."""

    model_config = ConfigDict(extra="allow")

    kind: str | None = None  # lstm with a window, mlp without
    units: Annotated[int, Field(ge=1, le=16_384)] = 64
    layers: Annotated[int, Field(ge=1, le=64)] | None = None  # each kind has its own default
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    members: Annotated[int, Field(ge=1, le=64)] = 1
    quantiles: Many[Annotated[float, Field(gt=0, lt=1)]] = ()
    calibrate: BuiltIn[bool] = False
    threshold: BuiltIn[Annotated[float, Field(gt=0, lt=1)] | Literal["f1"] | None] = None  # of two classes
    effort: BuiltIn[Literal["quick", "normal", "best"]] = "normal"  # of auto
    source: BuiltIn[Text] = "amazon/chronos-2"  # of the pretrained weights: a Hugging Face id, or a folder
    adapt: BuiltIn[Literal["lora", "all"]] = "lora"

    @field_validator("kind")
    @classmethod
    def _kind(cls, kind: str | None) -> str | None:
        if kind is None or kind in KINDS or re.fullmatch(r"\w+(\.\w+)*:\w+", kind):
            return kind
        raise ValueError(
            f"{kind!r} is none of {', '.join(KINDS)} or package.module:function." + suggestion(kind, KINDS)
        )

    @property
    def source_is_id(self) -> bool:
        """Whether `source` has the form of a Hugging Face id: `owner/name` or `owner/name@revision`."""
        return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(@\S+)?", self.source))

    @field_validator("quantiles")
    @classmethod
    def _with_median(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({*levels, 0.5})) if levels else ()

    @model_validator(mode="after")
    def _known_keys(self) -> Self:
        if self.model_extra and ":" not in (self.kind or ""):
            key = next(iter(self.model_extra))
            known = type(self).model_fields
            raise ValueError(
                f"model.{key} is not a setting." + (suggestion(key, known) or f" Known: {', '.join(known)}.")
            )
        return self


class Forecasting(Section):
    """The `forecast` section says which sums are forecast besides the single values."""

    running_sum: bool = False
    totals: Annotated[Many[Names], Field(max_length=_MOST_LEVELS)] = ()  # the columns that the series of a total share

    @field_validator("totals")
    @classmethod
    def _distinct_levels(cls, totals: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
        for index, names in enumerate(totals):
            if set(names) in map(set, totals[:index]):
                raise ValueError(f"{list(names)} is listed twice; name each group once")
            if names in (("series",), ("total",)):
                raise ValueError(f"the level {names[0]!r} has another meaning; rename that column, as with data.names")
        return totals

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns by which any of the totals is grouped."""
        return tuple(dict.fromkeys(name for names in self.totals for name in names))

    @property
    def sums(self) -> bool:
        """Whether any sum is forecast, over steps or over series."""
        return bool(self.running_sum or self.totals)


class Train(Section):
    """The `train` section sets the loss, the optimizer and the length of training."""

    epochs: Count = 20
    steps_per_epoch: Positive | None = None  # without it, an epoch is every example once
    batch_size: Annotated[int, Field(ge=1, le=1 << 20)] = 256  # over all workers
    learning_rate: Annotated[float, Field(gt=0)] = 0.003
    loss: Literal["mse", "mae", "huber", "nse", "poisson", "cross_entropy"] | None = None  # see Job.loss
    relative_loss: bool | None = None  # without it, on for auto, pretrained and trees
    patience: Count = 5  # 0 never stops early
    seed: Annotated[int, Field(ge=0, lt=1 << 31)] = 0
    checkpoint_steps: Positive = 500
    optimizer: Literal["adam", "lazy_adam", "sgd"] = "adam"
    schedule: Literal["cosine", "constant"] = "cosine"
    clip_norm: Annotated[float, Field(ge=0)] = 1  # 0 does not clip
    weight_decay: Annotated[float, Field(ge=0)] = 0
    shuffle: bool = True
    warm_start: bool = False
    refit: bool = False
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    xla: bool | None = None  # without it, on where it was measured to help


class Distribution(Section):
    """The `distribution` section says how workers share the input, and how long they wait for each other."""

    auto_shard: Literal["hint", "data"] = "hint"
    start_timeout: Annotated[float, Field(gt=0, le=1e6)] = 1200  # seconds; Kubernetes may hold a pod back for 600
    peer_timeout: Annotated[float, Field(gt=0, le=1e6)] = 60  # seconds of silence
    restarts: Count = 2  # of local workers
    gpus: Count = 0  # the number that each worker must find


class Promotion(Section):
    """The `promotion` section says what a new model must score to go into service."""

    compare: bool = True  # whether a new model is compared with the one in service
    metric: NumberMetric | ClassMetric | None = None
    margin: Annotated[float, Field(ge=0)] | None = None  # the win that is needed, as a share of the current score
    floor: float | None = None  # the worst score that may go into service


class Range(Section):
    """A Range is an interval in which `tune` searches. It holds only whole numbers if both ends are integers."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not be above high, and with log: true it must be above 0")
        return self


def _values_to_try(given: object) -> object:
    if isinstance(given, Range) or (
        isinstance(given, dict) and {"low", "high"} <= set(given) <= set(Range.model_fields)
    ):
        return Range.model_validate(given)
    if not isinstance(given, list | tuple) or not given:
        raise ValueError("give a list of values, or a range such as {low: 0.0001, high: 0.01, log: true}")
    return given


class Tune(Section):
    """The `tune` section says which settings `shardfit tune` varies, and in how many trials."""

    trials: Annotated[int, Field(ge=1, le=10_000)] = 20
    space: dict[str, Annotated[Range | tuple[Any, ...], BeforeValidator(_values_to_try)]] = {}  # by key


class Cache(Section):
    """The `cache` section says how long prepared data is kept, and how much of it a worker copies to its disk."""

    keep: Annotated[Text, AfterValidator(_duration)] = "3d"  # how long an entry stays after its last use
    local_mb: Count = 4096  # the size of a worker's copy of a bucket's blocks
