"""This module says why prepared data cannot be trained on, and what in it deserves a warning."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.config import PARTS, Job, Part
from trainer.data import known, spellings
from trainer.data.frame import id_parts
from trainer.data.partition.assemble import is_log, log_advice
from trainer.data.partition.versions import FURTHEST
from trainer.data.prepare import Prepared
from trainer.data.sample import some_blocks
from trainer.data.tables import show_id
from trainer.errors import InputError

_WORRYING_LOSS = 0.2
_WORRYING_CLIPPED = 0.1
_WORRYING_IN_TIME = 0.5
_FEWEST_LEVELS = 32  # A series needs this many float32 values between its lowest and its highest.
_EXACT_INTEGERS, _EXACT_THOUSANDTHS = 1 << 24, 1 << 14  # float32 keeps them apart up to here


def warnings(prepared: Prepared) -> list[str]:
    """Return all that `check` and `train` warn of in the prepared data."""
    found = (
        *prepared.notes,
        _only_planned_warning(prepared),
        _log_warning(prepared),
        loss_warning(prepared),
        _sparse_warning(prepared),
        _unused_warning(prepared.job),
        *_version_warnings(prepared),
        *_bound_warnings(prepared),
        *_precision_warnings(prepared),
        *_spelling_warnings(prepared),
    )
    return [warning for warning in (*found, _calendar_warning(prepared)) if warning]


def why_only_planned(prepared: Prepared) -> tuple[str, str]:
    """Return why a series that only a joined table has gets no forecast, and the way out."""
    if prepared.job.takes_new_series:
        way = "To forecast it, add a row with its whole id, the next step and an empty target to the data."
    else:
        way = "To forecast new series, train with window.min_length: 0."
    return "planned in a joined table, but without a row in the data", way


def _only_planned_warning(prepared: Prepared) -> str | None:
    if not len(ids := prepared.partitioned.only_planned):
        return None
    named = "; ".join(map(show_id, ids[:3].to_pylist())) + ("; ..." if len(ids) > 3 else "")
    why, way = why_only_planned(prepared)
    return f"There will be no forecast for {len(ids):,} series ({named}): {why}. {way}"


def _version_warnings(prepared: Prepared) -> Iterator[str]:
    """Yield a warning for each input whose versions mostly came too late to be seen, in a sample of the blocks."""
    columns, window = prepared.job.columns, prepared.job.window
    names = [name for name in prepared.partitioned.joins.versioned if name in columns.features + columns.known_future]
    if not window or not names:
        return
    needed = {name: window.lead if name in columns.known_future else 1 - window.length for name in names}
    given, in_time = Counter[str](), Counter[str]()
    for frame in prepared.frames(some_blocks(prepared).tolist(), padded=False):
        for name in names:
            leads = known.first_known(frame, name)[frame["own"] & (frame["time"] >= prepared.split.start)]
            given[name] += int((leads > -FURTHEST).sum())
            in_time[name] += int((leads >= needed[name]).sum())
    for name in (name for name in names if in_time[name] < _WORRYING_IN_TIME * given[name]):
        when = "ahead of its time" if name in columns.known_future else "in time for any window"
        yield (
            f"{name!r} was issued {when} in {in_time[name] / given[name]:.0%} of the rows, and is unknown in the "
            f"others. Check that {columns.issued!r} says when each row became known. If its versions begin late, "
            "see split.start."
        )


def _calendar_warning(prepared: Prepared) -> str:
    """Return why the times of the next forecast may be wrong, or an empty text."""
    step, window = prepared.step, prepared.job.window
    return step.doubt(step.shift(np.array([prepared.last_time]), window.reach)) if window and window.reach else ""


def _log_warning(prepared: Prepared) -> str | None:
    """Warn when many rows are dropped as duplicates of rows in their own file."""
    count = sum(meta["repeated_in_file"] for meta in prepared.partitioned.partitions)
    if not is_log(count, prepared.row_counts["rows"]):
        return None
    return (
        f"{count:,} rows are left out, as they repeat a series and time of their own file. {log_advice(prepared.job)}"
    )


def _unused_warning(job: Job) -> str | None:
    """Warn of the inputs that a pretrained model does not read."""
    columns = job.columns
    unused = [repr(name) for name in columns.inputs if name in columns.static or columns.type_of(name).endswith("list")]
    unused += ["columns.calendar"] if set(columns.calendar) - {"monthday"} else []
    if not job.kind.pretrained or not unused:
        return None
    return (
        f"model.kind: pretrained does not use {', '.join(unused)}: it reads numbers and categories over time. "
        "Remove them, or set model.kind=auto."
    )


def loss_warning(prepared: Prepared) -> str | None:
    """Return a warning if holes cost many examples, with the columns at fault and the setting that would help."""
    job, counts = prepared.job, prepared.row_counts
    possible = sum(counts["examples"].values()) + sum(counts["dropped"].values()) - counts["future_windows"]
    missing, gap = counts["dropped"]["missing"] - counts["future_windows"], counts["dropped"]["gap"]
    missing = max(missing - counts["unavailable"], 0)  # Each such row may cost an example, as it is meant to.
    if missing + gap <= _WORRYING_LOSS * possible:
        return None
    message = f"{(missing + gap) / possible:.0%} of the {'windows' if job.window else 'rows'} are lost."
    costs = [(name, column["lost"]) for name, column in prepared.statistics.columns.items() if column["lost"]]
    if costs := sorted(costs, key=lambda cost: -cost[1]):
        named = ", ".join(f"{name} ({count / possible:.0%})" for name, count in costs[:6])
        message += f" Missing values cost {missing:,}: {named}."
        worst = [name for name, count in costs[:3] if 2 * count >= max(costs[0][1], gap)]
        message += "".join(_remedy(job, name) for name in worst)
    if gap and job.columns.time:
        message += (
            f" Gaps in time, at a step of {prepared.step}, cost {gap:,}. For absent rows set "
            "data.gaps: fill with window.step, and columns.fill or columns.defaults; for weekends and holidays, "
            "window.step: observed; for a log, or times that are a little off, data.aggregate."
        )
    if job.window and not job.masks:
        message += " With window.min_length, a window is kept and what it lacks is masked."
    return message


def _sparse_warning(prepared: Prepared) -> str | None:
    """Warn when, under masks, many rows end no window, beyond those at the start of each series."""
    window, counts = prepared.job.window, prepared.row_counts
    if not window or window.min_length is None or not prepared.job.columns.time:
        return None
    isolated = counts["lead_in_rows"] - counts["series"] * (window.reach + window.min_length - 1)
    if isolated <= _WORRYING_LOSS * (counts["rows"] + counts["filled"]["rows"]):
        return None
    return (
        f"At least {isolated:,} rows have too few known steps before them, at a step of {prepared.step}: they follow "
        "a long gap, or their times are off the steps. Check window.step, or raise window.length; for irregular "
        "times set data.aggregate or window.step: observed, or leave out columns.time to go by position."
    )


def _remedy(job: Job, name: str) -> str:
    """Return the advice for a column whose missing values cost many examples."""
    columns = job.columns
    default = f"columns.defaults: {{{name}: {'0' if columns.type_of(name) == 'number' else 'VALUE'}}}."
    steps = columns.fill.get(name)
    if name in columns.target:
        as_input = name in columns.inputs and not steps and not job.masks
        carry = f" As an input, carry it forward with columns.fill: 24 (or {{{name}: 24}} for one)."
        advice = f" The target {name} is never carried forward; if a missing one has a meaning, set {default}"
        return advice + carry if as_input else advice
    if not job.window:
        return f" Keep such rows with columns.holes: mask. Give a value with {default}"
    if name in columns.static:
        return f" Give a value with {default}"
    if not steps:
        return (
            f" Carry inputs forward with columns.fill: 24 (or {{{name}: 24}} for one), or give a value with {default}"
        )
    return f" Raise columns.fill.{name} above {steps}, or give a value with {default}"


def _bound_warnings(prepared: Prepared) -> Iterator[str]:
    """Warn of each bound that changes many of the newest values, since the data may have outgrown it."""
    job = prepared.job
    for name, bounds in job.columns.bounds.items():
        column = prepared.statistics.columns[name]
        if column["newest_clipped"] < max(_WORRYING_CLIPPED * column["newest"], 2):
            continue
        sides = zip(("minimum", "maximum"), ("raised", "lowered"), bounds, (column["low"], column["high"]), strict=True)
        moves = [f"{verb} to {at:g} by columns.{key}" for key, verb, at, end in sides if np.float32(at) == end]
        values = "newest values" if job.window and job.columns.time else "values"
        yield (
            f"{column['newest_clipped']:,} of the {column['newest']:,} {values} of {name!r} are {' or '.join(moves)}. "
            "The model learns from the changed values, and is scored on them. If the files are right, remove the bound."
        )


def _precision_warnings(prepared: Prepared) -> Iterator[str]:
    """Warn of columns whose changes are too small for float32 at their level. A target is judged by series."""
    job, statistics = prepared.job, prepared.statistics
    for name, column in statistics.columns.items():
        if job.columns.type_of(name) != "number" or name in job.columns.static:
            continue
        low, high, is_target = np.array([column["low"]]), np.array([column["high"]]), name in job.columns.target
        flat_from = _EXACT_THOUSANDTHS if is_target and column["low"] == column["high"] else _EXACT_INTEGERS
        ranges = _series_ranges(prepared, name) if is_target else ()
        count, level = np.array([_coarse(*each, flat_from) for each in ranges] or [_coarse(low, high, flat_from)]).T
        if count.any():
            where = f" in {count.sum():,.0f} series" if is_target and job.columns.series else ""
            spacing = np.spacing(np.float32(level.max()))
            yield (
                f"The column {name!r} varies little or not at all{where}, at a level of {level.max():.7g}. "
                f"Numbers are held as float32, which has steps of {spacing:.3g} there, so smaller changes are "
                "lost to the examples, scores and predictions. Subtract the level in the files, or give the changes."
            )


def _series_ranges(prepared: Prepared, name: str) -> Iterator[tuple[Array, Array]]:
    """Yield, shard by shard, the lowest and the highest training value of each series that has more than two."""
    for shard in prepared.each_shard():
        moments = shard.statistics.series_moments["raw" if name in prepared.job.scaling.log else "target", name]
        if (many := moments.count > 2).any():
            yield moments.low[many], moments.high[many]


def _coarse(low: Array, high: Array, flat_from: float) -> tuple[int, float]:
    """Return how many of these ranges are too narrow for float32, and the highest level of those."""
    level = np.maximum(np.abs(low), np.abs(high))
    coarse = (high - low < _FEWEST_LEVELS * np.spacing(level.astype(np.float32))) & (
        (high > low) | (level >= flat_from)
    )
    return int(coarse.sum()), float(level[coarse].max(initial=0))


def _spelling_warnings(prepared: Prepared) -> Iterator[str | None]:
    """Warn of ids and categories that differ only in spelling."""
    job, statistics = prepared.job, prepared.statistics

    def counts_of(name: str) -> Iterator[tuple[pa.Array, Array]]:
        for shard in prepared.each_shard():
            coded = id_parts(job, shard.series.ids)[name].dictionary_encode()
            yield coded.dictionary, np.bincount(coded.indices.to_numpy(), shard.statistics.series["rows"].to_numpy())

    for name in job.columns.series:
        yield spellings.warning(name, *spellings.suspects(partial(counts_of, name), prepared.series_count), "series")
    for name, counts in statistics.categories.items():
        if name not in job.columns.series and len(counts):
            rows = np.sum([counts[part].to_numpy() for part in PARTS], 0)
            yield spellings.warning(name, counts["value"].combine_chunks(), pa.array(rows), "categories")


def empty_parts(prepared: Prepared) -> list[Part]:
    """Return the parts that the job asks for, and that have no examples."""
    asked = [part for part in PARTS if part == "train" or getattr(prepared.job.split, part) != 0]
    return [part for part in asked if not prepared.row_counts["examples"][part]]


def why_empty(prepared: Prepared, part: Part) -> str:
    """Return why a part has no examples, and the way out."""
    job, counts = prepared.job, prepared.row_counts
    message = f"The {part} part has no examples: the data gives {counts['examples']}, and drops {counts['dropped']}."
    longest = prepared.statistics.longest
    if job.window and job.window.min_length and longest <= job.window.min_length:
        needs = f"An example needs {job.window.min_length} known steps and a target"
        return f"{message} {needs}, and the longest series has {longest} rows; lower window.min_length."
    if job.window and not job.masks and longest < job.window.span:
        spans = f"A window spans {job.window.span} rows, and the longest series has {longest}"
        return f"{message} {spans}; shorten window.length, or set window.min_length."
    if cuts := prepared.split.describe(prepared.step):
        message += " The split is at " + ", ".join(f"{name} {time}" for name, time in cuts.items()) + "."
    way = "Make split.validation and split.test smaller." if part == "train" else f"Widen split.{part}, or set it to 0."
    return f"{message} {loss_warning(prepared) or way}"


def require_examples(prepared: Prepared, parts: tuple[Part, ...] = PARTS) -> None:
    """Refuse the data if one of these parts is asked for and has no examples."""
    for part in empty_parts(prepared):
        if part in parts:
            raise InputError(why_empty(prepared, part))
