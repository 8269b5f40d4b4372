"""The `shardfit` command runs a subcommand, prints its result, and turns any failure into an exit status.

Each subcommand imports what it needs when it runs, so that the quick ones never wait for TensorFlow.
"""

import contextlib
import gc
import io
import json
import os
import shutil
import sys
import tempfile
import traceback
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

from trainer.arguments import parser
from trainer.cluster import launcher, signals
from trainer.cluster.spec import ClusterSpec
from trainer.errors import InputError, ShardfitError, out_of_resources
from trainer.monitoring import kube, log

if TYPE_CHECKING:
    from trainer.cluster.team import Team
    from trainer.config import Job
    from trainer.recipes.session import Options


_scratch: list[str] = []  # the folder for temporary files, once it is made


def _place(path: str) -> str:
    """Return a local path as an absolute one, and a URL unchanged."""
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _job(args: Namespace) -> "Job":
    from trainer.config import Job

    sys.path.append(os.path.dirname(os.path.abspath(args.job)))  # for a user's own model
    return Job.load(args.job, args.set)


def _print(result: object, indent: int | None = 2) -> None:
    print(json.dumps(result, indent=indent, ensure_ascii=False))


def _init(args: Namespace) -> None:
    from trainer.drafting import draft

    print(draft(args.files, args.set), end="")


def _check(args: Namespace) -> None:
    job = _job(args)
    from trainer.commands.check import text
    from trainer.recipes.check import check

    result = check(job)
    print(json.dumps(result, indent=2, ensure_ascii=False) if args.json else text(result))
    if args.json:
        for warning in result["warnings"]:
            log.warning(warning)
    if result["errors"]:
        raise InputError(result["errors"][0])


def _preview(args: Namespace) -> None:
    job = _job(args)
    from trainer.recipes.preview import preview

    for example in preview(job, args.part, args.limit, args.scaled):
        _print(example, None)


def _launch(args: Namespace, job: "Job") -> int:
    """Run the same command in `--workers` local processes, and return their exit status."""
    given, flags = sys.argv[1:], ["--workers=1"]
    if args.brief:
        flags.append("--brief")
    end = given.index("--") if "--" in given else len(given)
    if args.command != "predict":  # Fix the run id now, so that restarted workers resume the same run.
        from trainer.runs.run import Run, new_id

        flags.append(f"--run-id={Run(str(job.output), args.run_id or new_id()).id}")

    def arguments(rank: int) -> list[str]:
        port = [f"--metrics-port={args.metrics_port + rank}"] if args.metrics_port else []
        return [*given[:end], *flags, *port, *given[end:]]

    return launcher.launch(arguments, args.workers, job.distribution.restarts)


def _options(args: Namespace) -> "Options":
    from trainer.recipes.session import Options

    return Options(args.run_id, args.metrics_port, on_stuck=_stuck)


def _is_chief() -> bool:
    return ClusterSpec.from_environment().rank == 0


def _check_destination(args: Namespace, job: "Job", to: str | None) -> None:
    """Refuse an output file that the job must not write, before any work is done."""
    if to:
        from trainer.data.destinations import check_destination

        check_destination(job, _place(to), [_place(args.job)])


def _train(args: Namespace) -> int:
    job = _job(args)
    if args.predict_to:
        from trainer.runs.run import new_id

        _check_destination(args, job, args.predict_to.replace("{run_id}", args.run_id or new_id()))
    if (args.workers or 1) > 1:
        return _launch(args, job)
    from trainer.recipes.train import train
    from trainer.report.text import text

    predicted = {}

    def then(run_id: str, team: "Team") -> None:
        from trainer.recipes.predict import predict

        result = predict(job, _place(args.predict_to.replace("{run_id}", run_id)), team=team)
        predicted["predicted"] = result
        if team.is_chief:
            log.info(f"Wrote {result['rows']:,} predictions to {result['to']}", to=result["to"], rows=result["rows"])

    options = replace(_options(args), if_changed=args.if_changed, pushgateway=args.pushgateway, profile=args.profile)
    summary = train(job, replace(options, then=then) if args.predict_to else options)
    if _is_chief():
        if args.keep_runs:
            _prune(job, args.keep_runs)
        is_brief = args.brief or sys.stdout.isatty()
        print(text(job, summary) if is_brief else json.dumps({**summary, **predicted}, ensure_ascii=False))
    if args.verify:
        from trainer.recipes.verify import verify

        report = verify(args.job, job, summary.get("same_as", summary["run_id"]), _stuck)
        if _is_chief():
            print(report)
    return 0


def _prune(job: "Job", keep: int) -> None:
    from trainer.runs import history
    from trainer.runs.owner import own_output

    for run_id in history.prune(own_output(job), keep):
        log.info(f"Deleted the run {run_id}")


def _backtest(args: Namespace) -> int:
    from trainer.data.origins import plan_of

    job, plan = _job(args), plan_of(args.origins, args.every, args.fit_once, args.at, args.refit_every)
    _check_destination(args, job, args.to)
    if (args.workers or 1) > 1:
        return _launch(args, job)
    from trainer.recipes.backtest import backtest
    from trainer.report.text import backtest_text

    result = backtest(job, plan, _options(args), args.to and _place(args.to))
    if _is_chief():
        is_brief = args.brief or sys.stdout.isatty()
        print(backtest_text(job, result) if is_brief else json.dumps(result, ensure_ascii=False))
    return 0


def _tune(args: Namespace) -> int:
    job = _job(args)
    if (args.workers or 1) > 1:
        return _launch(args, job)
    from trainer.commands.job_text import with_overrides
    from trainer.learning.space import overrides
    from trainer.recipes.tune import tune

    text = Path(args.job).read_text(encoding="utf-8-sig")
    best = tune(job, _options(args))
    if _is_chief():
        print(with_overrides(text, [*args.set, *overrides(best["settings"])]), end="")
    return 0


def _demo(args: Namespace) -> int:
    from trainer.recipes.demo import next_steps, write_demo

    if "://" in args.folder:
        raise InputError(
            f"The demo needs a local folder, not {args.folder}; to use a bucket, add --set output={args.folder}."
        )
    args.job = write_demo(_place(args.folder))
    if os.environ.get("TF_CONFIG"):
        return _train(args)
    args.workers, args.brief = args.workers or 2, True
    if not (status := _train(args)):
        print(next_steps(args.folder))
    return status


def _check_predict_flags(args: Namespace) -> None:
    misplaced = ("part", "run_id", "plan", "samples", "explain") if args.issue else ("force", "pushgateway")
    flag = next(("--" + name.replace("_", "-") for name in misplaced if getattr(args, name)), None)
    if flag and args.issue:
        raise InputError(f"--issue stores the coming forecast of the model in service; leave out {flag}, or --issue.")
    if flag:
        raise InputError(f"{flag} is for issuing a forecast; add --issue, or leave it out.")
    if not (args.issue or args.to):
        raise InputError("Name a file with --to FILE, or store the forecast in the archive with --issue.")
    if args.to and args.left_out and _place(args.to) == _place(args.left_out):
        raise InputError(f"--to and --left-out both name {_place(args.to)}; give each its own file.")


def _predict(args: Namespace) -> int:
    _check_predict_flags(args)
    job = _job(args)
    for to in (args.to, args.left_out):
        _check_destination(args, job, to)
    if (args.workers or 1) > 1:
        return _launch(args, job)
    from trainer.cluster.network import joined
    from trainer.recipes import issue
    from trainer.recipes.predict import predict

    files, left_out = [_place(each) for each in args.input], args.left_out and _place(args.left_out)
    spec = ClusterSpec.from_environment()
    with joined(spec, args.run_id, job.distribution, _stuck) as team:
        to, plan = args.to and _place(args.to), args.plan and _place(args.plan)
        result = (
            issue.issue(job, issue.Options(to, files, left_out, args.force, args.pushgateway), team)
            if args.issue
            else predict(job, to, files, args.part, args.run_id, left_out, team, plan, args.samples, args.explain)
        )
    if team.is_chief:
        _print(result)
    return 0


def _track(args: Namespace) -> None:
    job = _job(args)
    from trainer.recipes.track import track

    _print(track(job))


def _plot(args: Namespace) -> None:
    job = _job(args)
    from trainer.recipes.track import plot

    plot(job, args.series, args.target, _place(args.to), args.explain)
    log.info(f"Wrote {_place(args.to)}")


def _convert(args: Namespace) -> None:
    job = _job(args)
    from trainer.recipes.convert import convert

    _print(convert(job, _place(args.to)))


def _runs(args: Namespace) -> None:
    job = _job(args)
    output = str(job.output)
    from trainer.commands import runs
    from trainer.runs import history, registry

    if args.prune is not None:
        _prune(job, args.prune)
    registry.try_finish_pending(output)
    listed = history.list_runs(output)
    print(json.dumps(listed, indent=2, ensure_ascii=False) if args.json else runs.table(listed))


def _rollback(args: Namespace) -> None:
    job = _job(args)
    from trainer.recipes.rollback import rollback

    _print(asdict(rollback(job)))


def _status(args: Namespace) -> None:
    from trainer.commands.status import status

    print(status(args.release, args.namespace, args.context))


_COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "demo": _demo,
    "init": _init,
    "check": _check,
    "preview": _preview,
    "train": _train,
    "backtest": _backtest,
    "tune": _tune,
    "predict": _predict,
    "track": _track,
    "plot": _plot,
    "convert": _convert,
    "runs": _runs,
    "rollback": _rollback,
    "status": _status,
}


def _failed(error: BaseException) -> int:
    """Report an error in the log and to Kubernetes, and return its exit status."""
    if isinstance(error, BrokenPipeError):  # such as `| head`
        return 0
    notes = getattr(error, "__notes__", [])
    if not isinstance(error, ShardfitError):
        if signals.requested.is_set():  # the signal's own error was caught and wrapped on its way up
            error = signals.interrupted()
        elif known := out_of_resources(error):
            error = known
        else:
            log.error("".join(traceback.format_exception(error)))
            error = ShardfitError(f"Unexpected failure: {error!r}")
    message = " ".join([str(error), *notes])
    log.error(message, exit_status=error.exit_status)
    kube.write_termination_message(message)
    return error.exit_status


def _stuck(error: ShardfitError) -> NoReturn:
    """End the process with this error, while its main thread waits for a lost worker."""
    _exit(_failed(error))


def _exit(status: int) -> NoReturn:
    """Clean up and exit, skipping Python's shutdown, in which TensorFlow would wait for workers that are gone."""
    if network := sys.modules.get("trainer.cluster.network"):
        network.leave()
    kube.flush_events()
    for folder in _scratch:
        shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def main() -> NoReturn:
    """Run the command that `sys.argv` names, and end the process with its exit status."""
    args = parser().parse_args()
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")  # like job files
    log.configure()
    gc.set_threshold(100_000)  # imports make millions of objects, and few cycles
    try:
        signals.stop_at_once()
        launcher.hold_lifeline()
        _scratch.append(tempfile.mkdtemp(prefix="shardfit-"))
        tempfile.tempdir = _scratch[0]
        status = _COMMANDS[args.command](args) or 0
        sys.stdout.flush()
    except Exception as error:
        status = _failed(error)
    _exit(status)
