"""A draft suggests the totals that the series could be summed to, and leaves the choice to the user."""

import json

from trainer.drafting.columns import type_of
from trainer.drafting.proposal import Draft

_SHOWN = 4  # columns


def remark_on_totals(draft: Draft) -> None:
    """Add a comment that shows a `forecast` section, with totals by the key columns and the static categories."""
    series, targets = draft.names("series"), draft.names("target")
    if not series or not draft.get("window.lead", 1) or type_of(draft, targets[0]) != "number":
        return
    if not draft.settings.get("forecast") and draft.names("time"):
        static = [name for name in draft.names("static") if name not in series and type_of(draft, name) == "category"]
        names = [*(series if len(series) > 1 else ()), *static][:_SHOWN]
        totals = json.dumps([[], *([name] for name in names)], ensure_ascii=False)
        draft.remarks["model"] = (
            f"For sums over the steps and over groups of series, add: forecast: {{running_sum: true, totals: {totals}}}"
        )
