"""`track` scores the issued forecasts, and `plot` draws the forecasts of one series or total."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from trainer import storage
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.prepare import Prepared
from trainer.errors import InputError
from trainer.forecasts import predictions
from trainer.forecasts.origins import data_end
from trainer.monitoring import log
from trainer.recipes.issue_steps import require_times
from trainer.recipes.predict import answering_run, prepare_for, write_predictions
from trainer.report import tracking as page
from trainer.report.writing import write_report
from trainer.runs.archive import Archive, name_of
from trainer.runs.issued import levels_of
from trainer.runs.owner import own_output
from trainer.runs.pool import OriginTrack, Track
from trainer.runs.records import Asked
from trainer.runs.run import Run
from trainer.runs.tracking import Tracking
from trainer.runs.trained import Trained

_FORMATS = (".png", ".svg", ".pdf")


def _opened(job: Job, command: str) -> tuple[Trained, Prepared, Archive]:
    require_times(job, command)
    trained = Trained.load(Run(own_output(job), answering_run(job, None)))
    return trained, prepare_for(trained, job), Archive(trained.run.output)


def track(job: Job) -> Track:
    """Score every issued forecast against the values that are known now, and write the page."""
    _, prepared, archive = _opened(job, "track")
    if not (stored := archive.origins(prepared.step)):
        raise InputError(f"No forecast has been issued under {archive.output}. Issue one with predict --issue.")
    archive.migrate(stored)
    stored, tracking = archive.origins(prepared.step), Tracking(prepared, archive, Team())
    clock, origins = prepared.clock.stepping(prepared.step), []
    for origin in tracking.origins:
        own, [time] = tracking.of_origin(origin), clock.values(np.array([origin.issue.origin]))
        origins.append(OriginTrack(origin=time, version=origin.issue.version, **own.summary()))
    pool, url = tracking.pooled(), archive.tracking.url("report.html")
    result = Track(origins=origins, **pool.summary(with_series=True), report=url)
    log.info(page.values_text(result["values"]))
    write_report(url, lambda: page.render(prepared, archive, stored, result, pool))
    return result


def plot(
    job: Job, series: str | None = None, target: str | None = None, to: str | None = None, explain: bool = False
) -> Figure:
    """Draw the past of a series or a total, its issued forecasts and its coming one, and write that to `to`.

    The known-future inputs are drawn under it. `explain` adds the coming forecast's parts, which no archive holds.
    """
    if to and not to.lower().endswith(_FORMATS):
        raise InputError(f"Cannot draw to {to}: name a file that ends in .png, .svg or .pdf.")
    if job.classifies:
        raise InputError("plot draws numbers, and this job predicts classes; `shardfit track` scores those.")
    trained, prepared, archive = _opened(job, "plot")
    stored, end = archive.origins(prepared.step), data_end(prepared)
    is_issued = stored and stored[-1].name == name_of(end, prepared.step) and not explain
    coming = levels_of(prepared, end, archive.read(stored.pop().name)[1]) if is_issued else {}
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        if not coming:
            written = write_predictions(trained, prepared, str(Path(folder, "coming.parquet")), Asked(explains=explain))
            coming = levels_of(prepared, end, predictions.columns_of(written["to"]))
        figure = page.figure_of(prepared, archive, stored, coming, series, target)
        if to:
            path = Path(folder, "figure")
            figure.savefig(path, format=to[-3:].lower(), dpi=150)
            storage.upload(path, to)
    return figure
