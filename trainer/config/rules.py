"""The rules that span several sections of a job are checked here. Each yields a message for every fault it finds."""

from collections.abc import Iterator
from typing import get_args

from trainer.config.sections import ClassMetric, Columns, Files
from trainer.config.settings import JobSettings
from trainer.errors import suggestion


def faults(job: JobSettings) -> Iterator[str]:
    """Yield a message, with the way out, for each setting that does not fit the others."""
    yield from _column_faults(job)
    yield from _aggregate_faults(job)
    yield from _wide_faults(job)
    yield from _window_faults(job)
    yield from _split_faults(job)
    yield from _learning_faults(job)
    yield from _pretrained_faults(job)
    yield from _sum_faults(job)


def _column_faults(job: JobSettings) -> Iterator[str]:
    columns = job.columns
    inputs, learnt = columns.inputs, columns.inputs + columns.target
    if not inputs and not columns.from_time:
        yield "there is no input column; list some under columns.features."
    seen: set[str] = set()
    for name in inputs:
        if name in seen:
            yield f"{name!r} is under more than one of columns.features, static and known_future; keep one."
        seen.add(name)
    if "_file" in columns.series and len(columns.series) > 1:
        yield "columns.series cannot join _file with other columns; use one or the other."
    named = (*learnt, *columns.series, *columns.time, *columns.keep, *job.split.by, *columns.beside)
    named += job.forecast.columns
    if columns.issued in named:
        yield f"columns.issued names {columns.issued!r}, which has another role; name when a joined row became known."
    if columns.issued and not job.data.join:
        yield "columns.issued is a column of a joined table; put the rows that have versions under data.join."
    for key, given, allowed, where in (
        ("columns.types", columns.types, named, "a column of the job"),
        ("columns.recode", columns.recode, named, "a column of the job"),
        ("columns.defaults", columns.defaults, learnt + columns.beside, "an input or a target"),
        ("columns.fill", columns.fill, inputs + columns.planned, "an input (a target is never filled)"),
        ("columns.minimum", columns.minimum, learnt, "an input or a target"),
        ("columns.maximum", columns.maximum, learnt, "an input or a target"),
        ("scaling.log", job.scaling.log, learnt, "an input or a target"),
    ):
        for name in set(given) - set(allowed):
            yield f"{key} names {name!r}, which is not {where}.{suggestion(name, allowed) or ' Remove it.'}"
    for key, names in (
        ("scaling.log", job.scaling.log),
        ("columns.minimum", tuple(columns.minimum)),
        ("columns.maximum", tuple(columns.maximum)),
    ):
        for name in names:
            if not columns.type_of(name).startswith("number"):
                yield f"{key} names {name!r}, which holds no numbers; remove it."
    yield from _bound_faults(columns)
    yield from _beside_faults(job)
    for name, value in columns.defaults.items():
        if columns.type_of(name).endswith("list"):
            yield f"columns.defaults.{name}: a missing list is an empty one; remove the default."
        if columns.type_of(name) == "number" and not _is_finite(value):
            yield f"columns.defaults.{name} is {value!r}; give a number, or make the column a category."
    for name in columns.target:
        if columns.type_of(name).endswith("list"):
            yield f"the target {name!r} is a list; a target is a number or a category."
        if columns.type_of(name) == "category" and len(columns.target) > 1:
            yield f"the category {name!r} must be the only columns.target; train one job for each."
        if name in columns.known_future or (name in inputs and not (job.window and job.window.lead)):
            way = " or set window.lead=1" if job.window and name not in columns.known_future else ""
            yield f"the model would be given its own target, {name!r}; remove it from the inputs{way}."


def _beside_faults(job: JobSettings) -> Iterator[str]:
    """Yield the faults of `columns.weight`, `columns.baseline` and `columns.available`."""
    columns = job.columns
    for key, name in {"weight": columns.weight, "baseline": columns.baseline, "available": columns.available}.items():
        if name in columns.target + columns.series + columns.time:
            yield f"columns.{key} names {name!r}, which is a target, a key or the time; name another column."
        if name and key != "baseline" and columns.type_of(name) != "number":
            words = " Map its words to 0 and 1 with columns.recode." if key == "available" else ""
            yield f"columns.{key} names {name!r}, which is not read as numbers; take it out of columns.types.{words}"
    if columns.available and job.classifies:
        yield f"columns.available forecasts 0, and the target {columns.target[0]!r} is a category; remove it."
    if (way := job.data.aggregate.get(columns.available or "")) in ("sum", "rise"):
        yield f"data.aggregate.{columns.available} is {way}, and columns.available must stay 0 or 1; give min or max."
    if columns.baseline in columns.inputs:
        yield f"columns.baseline, {columns.baseline!r}, is the model's rival; remove it from the inputs."
    if columns.baseline and len(columns.target) > 1:
        yield "columns.baseline forecasts one target, and the job has several; train one job for each."
    kind = columns.type_of(columns.target[0])
    if columns.baseline and columns.type_of(columns.baseline) != kind:
        yield f"columns.baseline must be read like the target; set columns.types.{columns.baseline} to {kind}."


def _bound_faults(columns: Columns) -> Iterator[str]:
    for key, bounds in (("columns.minimum", columns.minimum), ("columns.maximum", columns.maximum)):
        for name, bound in bounds.items():
            if not _is_finite(str(bound)):
                yield f"{key}.{name} is {bound:g}, which no 32-bit number can hold; give a smaller one."
    for name, (lowest, highest) in columns.bounds.items():
        if lowest > highest:
            yield f"columns.minimum.{name} is {lowest:g}, above columns.maximum.{name}; change one of them."
        default = columns.defaults.get(name, "")
        if _is_finite(default) and not lowest <= float(default) <= highest:
            beyond = "below columns.minimum" if float(default) < lowest else "above columns.maximum"
            yield f"columns.defaults.{name} is {default}, {beyond}.{name}; change one of them."


def _aggregate_faults(job: JobSettings) -> Iterator[str]:
    columns, ways = job.columns, job.data.aggregate
    if not ways:
        return
    if not job.window or job.window.step in (None, "observed") or not columns.time:
        yield "data.aggregate needs columns.time and a window.step, such as 1h or 1d, to know which rows become one."
    if job.data.duplicates == "last" and not job.data.join:
        yield "under data.aggregate every row counts; remove data.duplicates, or aggregate the columns by last."
    numbers = columns.inputs + columns.target + columns.beside
    used = numbers + columns.keep + job.forecast.columns
    for name, way in ways.items():
        if name not in used:
            yield f"data.aggregate names {name!r}, which the job does not use.{suggestion(name, used) or ' Remove it.'}"
        is_number = name in numbers and columns.type_of(name) == "number"
        if way not in ("first", "last") and not is_number:
            yield f"data.aggregate.{name} is {way}, and that column is not read as numbers; give first or last."
    for name in columns.target:
        if name not in ways:
            yield f"data.aggregate must say what becomes of the target; add it, as in {{{name}: sum}}."


def _wide_faults(job: JobSettings) -> Iterator[str]:
    wide, columns = job.data.wide, job.columns
    if wide and len(columns.target) > 1:
        yield f"under data.wide: {wide} the cells are one target; give columns.target one name for them."
    if wide == "time" and len(columns.time) != 1:
        yield "data.wide: time makes a column of the headers; give columns.time one name for it, such as date."
    if wide == "series" and columns.series in ((), ("_file",)):
        yield "data.wide: series makes a column of the headers; give columns.series a name for it, such as series."


def _is_finite(text: str) -> bool:
    """Say whether a text is a number that a float32 can hold."""
    try:
        return abs(float(text)) < 3e38
    except ValueError:
        return False


def _window_faults(job: JobSettings) -> Iterator[str]:
    columns, window = job.columns, job.window
    needing_windows = {
        "columns.fill": columns.fill,
        "columns.issued": bool(columns.issued),
        "columns.known_future": columns.known_future,
        "data.gaps: fill": job.data.gaps == "fill",
        "data.duplicates: last": job.data.duplicates == "last",
        f"model.kind: {job.model.kind}": job.kind.recurrent or job.kind.continues,
    }
    for key, used in needing_windows.items():
        if used and not window:
            yield f"{key} is for time series; add a window, such as window: {{length: 48}}, or remove it."
    if window and columns.holes == "mask":
        yield "columns.holes is for plain rows; remove it, and set window.min_length to mask what a window lacks."
    needing_time = {
        "data.join": job.data.join,
        "window.step": window and window.step,
        "columns.calendar": columns.calendar,
        "columns.holidays": columns.holidays,
        "data.gaps: fill": job.data.gaps == "fill",
        "split.start": job.split.start and not window,
        "split.end": job.split.end and not window,
        "a split part that is not a share below 1": job.split.by_time and not window,
    }
    for key, used in needing_time.items():
        if used and not columns.time:
            yield f"{key} needs columns.time; name the column that holds the time."
    if window and (window.min_length or 0) > window.length:
        yield f"window.min_length is {window.min_length}, and a window has only {window.length} steps; lower it."
    described = set(columns.static + columns.known_future) - set(columns.series if len(columns.series) == 1 else ())
    if job.takes_new_series and not (described or columns.from_time):
        yield "window.min_length: 0 forecasts a series from its plan and static values; list some, or set it to 1."
    if window and job.data.gaps == "fill" and not window.step:
        yield "data.gaps: fill needs window.step, such as 1h or 1d, to know which steps are absent."
    if window and job.kind.recurrent and not (columns.features or columns.known_future or columns.from_time):
        yield "an lstm needs an input over time; list some under columns.features, or set model.kind=mlp."
    for key, used in {"data.static": job.data.static, "scaling.per_series": job.scaling.per_series}.items():
        if used and not columns.series:
            yield f"{key} needs columns.series; name the column that holds the id."
    if job.data.static and not columns.static and not job.split.by:
        yield "data.static is given, but columns.static is empty; list the columns to take from it."


def _split_faults(job: JobSettings) -> Iterator[str]:
    split = job.split
    if split.by and split.by_time:
        yield "with split.by, give split.validation and split.test as shares, such as 0.15."
    if split.by and (isinstance(split.test, Files) and isinstance(split.validation, Files)):
        yield "split.by has no effect when both parts are given as files; remove it."


def _learning_faults(job: JobSettings) -> Iterator[str]:
    kind, loss, metric = job.kind, job.train.loss, job.promotion.metric
    if loss and job.classifies and loss != "cross_entropy":
        yield f"train.loss: {loss} is for numbers, and the target is a category; remove it."
    if loss == "cross_entropy" and not job.classifies:
        yield f"train.loss: cross_entropy needs columns.types: {{{job.columns.target[0]}: category}}."
    if job.model.quantiles and (job.classifies or loss):
        yield "model.quantiles trains numbers by the pinball loss; remove train.loss or the quantiles."
    if kind.continues and job.classifies:
        yield f"model.kind: {kind.name} predicts numbers, and the target is a category; set model.kind=lstm."
    if kind.continues and not job.continues_targets:
        yield f"model.kind: {kind.name} continues each target's own past; list the targets under columns.features too."
    if loss == "poisson" and (set(job.scaling.log) & set(job.columns.target) or "target" in job.scaling.load):
        yield "train.loss: poisson learns counts as they are; take the target out of scaling.log and .load."
    if job.scaling.per_series and job.scaling.load:
        yield "scaling.per_series and scaling.load exclude each other; keep one."
    if metric and job.classifies != (metric in get_args(ClassMetric)):
        yield f"promotion.metric: {metric} does not fit the target's type; remove it to use the default."
    if metric in ("pinball", "sql") and not job.model.quantiles:
        yield f"promotion.metric: {metric} needs model.quantiles; add them or choose another metric."
    if metric in ("mase", "sql") and not job.window:
        yield f"promotion.metric: {metric} is for time series; add a window or choose another metric."
    if job.model.calibrate is True and not kind.own and not job.calibrates:
        yield "model.calibrate corrects quantiles or classes; add model.quantiles, such as [0.1, 0.9], or remove it."
    if job.model.threshold is not None and not kind.own and not job.classifies:
        yield "model.threshold decides between two classes, and the target is a number; remove it."
    for key, used in {"model.calibrate": job.calibrates, "model.threshold: f1": job.threshold == "f1"}.items():
        if used and job.split.validation == 0:
            yield f"{key} needs a validation part; set split.validation or remove it."
    if not job.train.epochs and not (kind.own or kind.solved or job.uses_source):
        yield f"train.epochs: 0 would leave the {kind.name} untrained; give 1 or more."
    if job.promotion.floor is not None and job.split.test == 0:
        yield "promotion.floor needs a test part to score; set split.test or remove the floor."


def _pretrained_faults(job: JobSettings) -> Iterator[str]:
    if not job.kind.pretrained:
        return
    if job.model.members > 1:
        yield "model.members would all start from the same pretrained weights; remove it."
    if job.train.loss == "poisson":
        yield "train.loss: poisson does not fit model.kind: pretrained, which predicts quantiles; remove it."
    if job.train.xla:
        yield "train.xla needs fixed shapes, and model.kind: pretrained skips absent steps; remove it."


def _sum_faults(job: JobSettings) -> Iterator[str]:
    columns, key = job.columns, "forecast.totals" if job.forecast.totals else "forecast.running_sum"
    if job.forecast.sums and job.classifies:
        yield f"{key} adds up numbers, and the target {columns.target[0]!r} is a category; remove it."
    if job.forecast.sums and not (job.window and job.window.lead):
        yield f"{key} adds up forecasts of the steps ahead; give the job a window with a lead of 1 or more."
    if job.forecast.totals and not (columns.series and columns.time):
        yield "forecast.totals adds up series at each time; name columns.series and columns.time."
    for name in job.forecast.columns:
        if name in columns.time + columns.target or columns.type_of(name).endswith("list"):
            yield f"forecast.totals names {name!r}, which is no key or static value of a series; name one that is."
