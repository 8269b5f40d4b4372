"""A page is stored here. The work that it shows took far longer, so a page that fails never fails the command."""

from collections.abc import Callable

from trainer import storage
from trainer.cluster import signals
from trainer.monitoring import log


def write_report(url: str, render: Callable[[], str]) -> None:
    """Write what `render` returns, or else log why that failed."""
    try:
        log.info("Writing the report")
        with log.progress("Drawing the report"):
            storage.write(url, render().encode())
    except Exception as error:
        signals.check()
        log.warning(f"There is no report: {error!r}. summary.json has its figures.")
