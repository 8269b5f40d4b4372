"""This module finds the columns that say when a row is, and which series it belongs to."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

import numpy as np
import pyarrow.compute as pc

from trainer.config.times import MILLION
from trainer.data.steps import like_weeks
from trainer.drafting import roles
from trainer.drafting.profile import ColumnSample
from trainer.drafting.proposal import Draft
from trainer.errors import InputError
from trainer.formats.cells import matching
from trainer.formats.values.texts import among
from trainer.formats.values.times import FLAG_SET, PARTS, UNIX_UNITS, format_of_numbers

_STEPS = {"t", "ds", "time", "step", "timestep", "time_step", "timestamp", "ts", "time_idx", "cycle", "period"}
_STEPS |= {"year", "week", "month", "day", "date", "epoch"}
_LIKE_DATES = re.compile(r"(?i)dat[eau]|day|week|wk|month|period|time(?!_?(step|idx))|^[dt]s$|epoch|fecha|zeit")
_SPELT_AS = {"%G%V": "years and ISO weeks", "excel": "a spreadsheet's serial dates"}
_SPELT_AS |= {name: f"Unix times in {unit}" for name, unit in UNIX_UNITS.items()}
_NAMED_DATES = re.compile(r"(?i)week|wk|(^|[\W_])(date|datum|fecha|timestamp)($|[\W_])")
_LIKE_EPOCHS = re.compile(r"(?i)time|epoch|unix|(^|[\W_])(ts|at)($|[\W_])")
_HOUR_NUMBERS = re.compile(r"(?i)hour.?(end|beg)|delivery.?hour|^he$")
_KEY_CANDIDATES = 30


def time_columns(columns: ColumnSample) -> tuple[str, ...]:
    """Return the columns of a date, of its parts or of a count of steps, and none if no column seems to be one."""
    profiles = columns.profiles
    parts = {PARTS[name.lower()]: name for name in profiles if name.lower() in PARTS and profiles[name].is_whole}
    clock = _leading(parts, "hour", "minute", "second")
    if dates := [name for name, each in profiles.items() if each.holds == "date" and each.missing_share < 0.05]:
        most = max(profiles[name].distinct for name in dates)  # not a day of opening, or the month of a day
        date = next(name for name in dates if 2 * profiles[name].distinct > most)
        if pc.any(pc.match_substring_regex(profiles[date].texts, r"\d:\d\d")).as_py():
            return (date,)
        hours = [name for name in profiles if _HOUR_NUMBERS.search(name) and profiles[name].is_whole]
        clock_times = [name for name in profiles if profiles[name].holds == "clock"]
        return (date, *(clock_times[:1] or clock or hours[:1]))
    calendar = _leading(parts, "year", "month", "day")
    if len(calendar) == 3:
        return (*calendar, *clock)
    if calendar and (within := [parts[part] for part in ("week", "month", "quarter") if part in parts]):
        return (calendar[0], within[0])
    numbers = [name for name, each in profiles.items() if each.holds == "number"]
    found = [name for name in numbers if name.lower() in _STEPS and not profiles[name].missing_share]
    found = found or [name for name in numbers if _NAMED_DATES.search(name) and _time_format(columns, [name])]
    epochs = [name for name in numbers if _LIKE_EPOCHS.search(name)]
    found = found or [name for name in epochs if _time_format(columns, [name]) in UNIX_UNITS]
    return tuple(found[:1])


def refuse_numbered_periods(columns: ColumnSample, time: Sequence[str]) -> None:
    """Refuse rows that have only a fiscal year and a period's number, since those name no date."""
    profiles = columns.profiles
    if any(profiles[name].holds == "date" for name in time):
        return
    years = [name for name in profiles if re.search(r"(?i)year|^fy$", name) and profiles[name].is_whole]
    for name, profile in profiles.items():
        is_number = years and re.search(r"(?i)period$", name) and 4 <= profile.distinct <= 13
        texts = profile.texts[:100]
        is_label = matching(texts, r"(?i)^(FY ?)?\d{2,4}[-_/ ]?P\d\d?$").sum() > len(texts) / 2
        if is_label or (is_number and len(time) < 2):
            raise InputError(
                f"{name!r} numbers the periods of a fiscal year, which tells no dates. Add a column with each "
                "period's first day, and draft again. To learn from each row by itself, add --set window=null."
            )


def repeat_flag(columns: ColumnSample, time: Sequence[str], taken: Collection[str]) -> str | None:
    """Return the column that marks the hour which the clocks repeat, or None if there is none.

    Such a flag is set on one of the two rows of a very few times.
    """
    if not time or not set(time) <= set(columns.profiles):
        return None
    times = columns.groups(time)
    rows = np.bincount(times)
    for name, profile in columns.profiles.items():
        if name in (*time, *taken) or profile.distinct > 2 or len(profile.texts) != len(times):
            continue
        flags = among(pc.utf8_lower(profile.texts), FLAG_SET)
        marked = np.unique(times[flags])
        are_doubled = 0 < len(marked) < 0.01 * len(rows) and rows[marked].mean() > 1.5 * np.median(rows)
        if are_doubled and 0.3 < flags.sum() / rows[marked].sum() < 0.7:
            return name
    return None


def propose_time_format(draft: Draft, columns: ColumnSample, time: Sequence[str]) -> None:
    """Propose the format of numbers that stand for dates. Serial dates look like a count, so their name must tell."""
    if draft.has("data.time_format") or not (found := _time_format(columns, time)):
        return
    if found == "excel" and not _LIKE_DATES.search(time[0]):
        raise InputError(
            f"The times in {time[0]!r}, such as {columns.profiles[time[0]].texts.drop_null()[0]}, could be a count or "
            f"{_SPELT_AS[found]}. Add --set data.time_format=number, or --set data.time_format=excel."
        )
    draft.propose("data.time_format", found, f"The numbers in {time[0]} are taken for {_SPELT_AS[found]}.")


def _time_format(columns: ColumnSample, time: Sequence[str]) -> str | None:
    """Return the `data.time_format` that a column of numbers seems to have, or None."""
    if len(time) != 1 or time[0] not in columns.profiles or (values := columns.profiles[time[0]].values) is None:
        return None
    if not len(values := values[np.isfinite(values)]):
        return None
    weeks = (np.abs(values) < MILLION).all() and like_weeks(np.unique(values).astype(np.int64) * MILLION)
    return "%G%V" if weeks else format_of_numbers(float(values.min()), float(values.max()))


def _leading(names: Mapping[str, str], *parts: str) -> list[str]:
    """Return the column names of these parts of a time, up to the first part that has none."""
    return [names[part] for part in takewhile(lambda part: part in names, parts)]


def series_columns(
    columns: ColumnSample, time: Sequence[str], taken: Collection[str], repeats: float = 0.01
) -> tuple[str, ...] | None:
    """Return the fewest columns that, with the time, tell the rows apart, or None if no columns do.

    A share of the rows, `repeats`, may still have the same series and time.
    """
    profiles, rows = columns.profiles, len(columns.files)
    different = columns.distinct(name for name, each in profiles.items() if len(each.texts) == rows)

    def tell_apart(names: Sequence[str], repeats: float = repeats) -> bool:
        return columns.distinct([*time, *names]) >= different * (1 - repeats * columns.share)

    def likeness(name: str) -> tuple[bool, bool, float]:
        """Rank a column as a key. Each value of a key occurs at most times, and a measured value at few."""
        spread = columns.distinct([*time, name]) / columns.distinct([name])
        return bool(roles.IDS.search(name)), profiles[name].holds == "category", spread

    keys = [
        name
        for name, each in profiles.items()
        if name not in (*time, *taken, *roles.named_as_target([name]))
        and (each.holds == "category" or (each.is_whole and not each.missing_share))
        and (roles.IDS.search(name) or each.holds == "category" or not roles.worded_as_target([name]))
        and each.distinct * 2 * columns.share <= rows
    ]
    ids = [name for name in keys if roles.IDS.search(name) and not roles.unused(name, profiles[name], columns)]
    texts = [name for name in keys if profiles[name].holds == "category"]
    if not time:
        return tuple(name for name in ids if _changes(columns, name) < profiles[name].distinct)[:1]
    if tell_apart([]):
        # An id keeps series apart that share few times or none, and those of later files.
        lone = [name for name in keys if roles.IDS.search(name) and profiles[name].distinct == 1]
        shared = different - columns.distinct(time)
        steady = [name for name in texts if shared and _changes(columns, name) <= 2 * shared and tell_apart([name], 0)]
        return tuple([*(name for name in ids if name in texts), *steady, *lone][:1])
    chosen = sorted(keys, key=likeness)[-_KEY_CANDIDATES:]
    for name in list(chosen):  # the least likely goes first
        others = [each for each in chosen if each != name]
        if tell_apart(others, repeats if name in ids + texts else max(repeats, 0.1)):
            chosen = others
    series = columns.distinct(chosen)
    found = tell_apart(chosen, max(repeats, 0.1) if set(chosen) <= set(ids + texts) else repeats)
    found = found and series * 2 * columns.share <= rows
    if found and len(chosen) > 1:
        alone = [name for name in keys if columns.distinct([name]) == series == columns.distinct([name, *chosen])]
        chosen = alone[:1] or chosen
    if tell_apart(["_file"]) and not (found and series <= columns.distinct(["_file"]) and len(chosen) == 1):
        return ("_file",)
    return tuple(name for name in profiles if name in chosen) if found else None


def _changes(columns: ColumnSample, name: str) -> int:
    """Count the rows whose value in this column differs from that of the row before."""
    return int(np.count_nonzero(np.diff(columns.codes(name))))
