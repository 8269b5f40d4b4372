"""Whether prepared data can be trained on, and if not, why."""

from trainer.config import PARTS, Job, Part
from trainer.data.prepare import Prepared
from trainer.errors import InputError

_WORRYING_LOSS = 0.2


def loss_warning(prepared: Prepared) -> str | None:
    """When many examples are lost to holes: the columns at fault, and the setting that would help."""
    job, dropped = prepared.job, prepared.row_counts["dropped"]
    possible = sum(prepared.row_counts["examples"].values()) + sum(dropped.values())
    lost = dropped["missing"] + dropped["gap"]
    if lost <= _WORRYING_LOSS * possible:
        return None
    message = f"{lost / possible:.0%} of the {'windows' if job.window else 'rows'} are lost."
    spoilers = sorted(
        ((each["lost"], name) for name, each in prepared.statistics.columns.items() if each["lost"]), reverse=True
    )
    if spoilers:
        named = ", ".join(f"{name} ({count / possible:.0%})" for count, name in spoilers[:6])
        message += f" Missing values cost {dropped['missing']:,}: {named}."
        message += _remedy(job, [name for _, name in spoilers])
    if dropped["gap"] and job.columns.time:
        message += (
            f" Gaps in time, at a step of {prepared.step}, cost {dropped['gap']:,}. For absent rows set "
            "data.gaps: fill with window.step, and columns.fill or columns.defaults; for weekends and holidays, "
            "window.step: observed."
        )
    return message


def _remedy(job: Job, spoilers: list[str]) -> str:
    """For the worst column that a setting can still help."""
    columns = job.columns
    for name in spoilers:
        default = f"a value with columns.defaults: {{{name}: 0}}."
        if name in columns.static or (name in columns.inputs and not job.window):
            return f" Give {default}"
        if name in columns.inputs and not (steps := columns.fill.get(name)):
            return f" Carry inputs forward with columns.fill: 24 (or {{{name}: 24}} for one), or give {default}"
        if name in columns.inputs and name not in columns.target:
            return f" Raise columns.fill.{name} above {steps}, or give {default}"
    return f" A target is never carried forward; if a missing one means 0, set columns.defaults: {{{spoilers[0]}: 0}}."


def empty_parts(prepared: Prepared) -> list[Part]:
    """The parts that the job asks for, and that have no examples."""
    asked = [part for part in PARTS if part == "train" or getattr(prepared.job.split, part) != 0]
    return [part for part in asked if not prepared.row_counts["examples"][part]]


def why_empty(prepared: Prepared, part: Part) -> str:
    job, counts = prepared.job, prepared.row_counts
    message = f"The {part} part has no examples: the data gives {counts['examples']}, and drops {counts['dropped']}."
    longest = int(prepared.statistics.series["rows"].to_numpy().max())
    if job.window and longest < job.window.span:
        spans = f"A window spans {job.window.span} rows, and the longest series has {longest}"
        return f"{message} {spans}; shorten window.length."
    if cuts := prepared.split.describe(prepared.step.dated):
        message += " The split is at " + ", ".join(f"{name} {time}" for name, time in cuts.items()) + "."
    way = "Make split.validation and split.test smaller." if part == "train" else f"Widen split.{part}, or set it to 0."
    return f"{message} {loss_warning(prepared) or way}"


def require_examples(prepared: Prepared, parts: tuple[Part, ...] = PARTS) -> None:
    for part in empty_parts(prepared):
        if part in parts:
            raise InputError(why_empty(prepared, part))
