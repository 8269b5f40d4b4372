"""The result of `shardfit check` is laid out as text here."""

from collections.abc import Mapping

from trainer.recipes.check import Checked, ColumnSummary
from trainer.words import aligned, counted


def text(result: Checked) -> str:
    """Return the result as paragraphs: the rows, a table of columns, the counts, and any warnings."""
    step = f", with a step of {result['step']}" if result["step"] else ""
    files = counted(result["files"], "file")
    dropped, filled = result["dropped"], result["filled"]
    parts = {
        f"{part}, from {result['split'][part]}" if part in result["split"] else part: count
        for part, count in result["examples"].items()
    }
    left_out = {
        "examples that would use a missing value": dropped["missing"] - result["future_windows"],
        "windows that end in the rows after the last target": result["future_windows"],
        "windows that would cross a gap in time": dropped["gap"],
        "examples that lie in two parts, or outside the split": dropped["split"],
        "rows with too few steps before them for a window": result["lead_in_rows"],
        "rows that repeat a series and time": result["duplicate_rows"] - result["kept_copies"],
        "wild values, which count as missing": result["outliers"],
        "rows that could not sell, whose targets count as missing": result["unavailable"],
        "rows that cannot be read": result["bad_rows"],
    }
    added = {
        "rows added for absent steps": filled["rows"],
        "values carried forward": filled["carried"],
        "values from columns.defaults": filled["defaults"],
        "values moved to columns.minimum or maximum": result["clipped"],
    }
    paragraphs = [
        f"{result['rows']:,} rows in {files} and {result['series']:,} series{step}",
        _table(result["columns"]),
        _counts(
            "Aggregated",
            {"rows fewer, by data.aggregate": result["aggregated_rows"]} if result["aggregated_rows"] else {},
        ),
        _counts("Examples", parts),
        _counts("Among them", {"copies of another row": result["kept_copies"]} if result["kept_copies"] else {}),
        _counts("Left out", {what: count for what, count in left_out.items() if count}),
        _counts("Filled", {what: count for what, count in added.items() if count}),
        _counts("Without a match in", result["unmatched"]),
        *(f"Warning: {warning}" for warning in result["warnings"]),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _table(columns: Mapping[str, ColumnSummary]) -> str:
    table = [("column", "role", "type", "range", "missing")]
    for name, column in columns.items():
        table.append((name, column["role"], column["type"], _extent(column), f"{column['missing_share']:.1%}"))
    return aligned(table)


def _extent(column: ColumnSummary) -> str:
    if "categories" in column:
        return f"{column['categories']:,} values"
    return "" if column["min"] is None else f"{column['min']:g} to {column['max']:g}"


def _counts(title: str, counts: Mapping[str, int]) -> str:
    return "\n".join([title, *(f"{count:>12,}  {what}" for what, count in counts.items())]) if counts else ""
