"""`predict --issue` checks the newest rows, forecasts, stores the forecast, and scores the earlier ones."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.destinations import check_destination
from trainer.recipes.issue_steps import Issued, Issuer, in_service, reporting_failure
from trainer.recipes.predict import forecast, prepare_for
from trainer.recipes.session import require_gpus
from trainer.runs.night import Night
from trainer.runs.records import Asked


@dataclass(frozen=True)
class Options:
    """Options hold the flags of `predict --issue`."""

    to: str | None = None  # for a copy; `{origin}` and `{run_id}` are replaced
    files: Sequence[str] = ()
    left_out: str | None = None
    force: bool = False
    pushgateway: str | None = None


def issue(job: Job, options: Options, team: Team | None = None) -> Issued:
    """Issue the forecast of the model in service. All workers of a `team` call this together."""
    team, started = team or Team(), time.time()
    with reporting_failure(job, options.pushgateway, team):
        require_gpus(job, team)
        destinations = [each for each in (options.to, options.left_out) if each]
        for destination in destinations:
            check_destination(job, destination, options.files)
        with in_service(job, team) as (trained, version):
            read = partial(prepare_for, trained, job, options.files, destinations=destinations, team=team)
            prepared = read()
            night = Night(trained, prepared, team)
            if accepted := night.decide(options.force):  # They count as true now, so none of them is masked.
                prepared = read()
                night = Night(trained, prepared, team)
            issuer = Issuer(trained, version, prepared, started)
            store = partial(issuer.store, accepted=accepted, to=options.to)
            issued = forecast(trained, prepared, Asked(baseline=issuer.baseline), options.left_out, team, store, night)
        # Other files may lack the actual values.
        live = None if options.files else issuer.score(team, pools=bool(options.pushgateway))
        team.from_chief(lambda: issuer.report(issued, live, job.name, options.pushgateway))
        return issued
