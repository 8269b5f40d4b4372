"""The commands and flags of the command line are declared here, without any slow import."""

import argparse
from collections.abc import Callable
from importlib.metadata import version


def _at_least(least: int) -> Callable[[str], int]:
    """Return an argparse type that takes a whole number of at least `least`."""

    def count(text: str) -> int:
        if (value := int(text)) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return value

    return count


def parser() -> argparse.ArgumentParser:
    """Return the parser of `shardfit`, with a subparser for each command."""
    root = argparse.ArgumentParser(
        "shardfit",
        description="CSV shards in a bucket to a trained, checked, servable TensorFlow model.",
        epilog="Exit status: 0 done; 2 the job file or the data is wrong; 75 interrupted, so run again; 1 other.",
    )
    root.add_argument("--version", action="version", version=f"shardfit {version('shardfit')}")
    root.set_defaults(brief=False, verify=False, metrics_port=None, keep_runs=None)  # for the commands that lack them
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, job: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        if job:
            sub.add_argument("job", metavar="JOB", help="the job file")
        sub.add_argument("--set", action="append", default=[], metavar="KEY.PATH=VALUE", help="override a setting")
        return sub

    demo = command("demo", "write generated shards and a job file, and train on 2 workers", job=False)
    demo.add_argument("folder", nargs="?", default="shardfit-demo", metavar="DIR")
    demo.add_argument("--verify", action="store_true", help="then compare the losses and the export with a CPU's")
    init = command("init", "print a job file drafted from the data", job=False)
    init.add_argument("files", nargs="+", metavar="FILES")
    command("check", "show what is read, what is left out, and why").add_argument("--json", action="store_true")

    preview = command("preview", "print examples as JSON lines")
    preview.add_argument("--part", choices=("train", "validation", "test"), default="train")
    preview.add_argument("--limit", type=_at_least(0), default=5, help="0 for all (default: 5)")
    preview.add_argument("--scaled", action="store_true", help="as the model sees them")

    train = command("train", "train, score, export and, if it is better, publish a model")
    backtest = command("backtest", "score the job from earlier origins; publish nothing")
    backtest.add_argument("--origins", type=_at_least(1), metavar="N")
    backtest.add_argument(
        "--at", type=lambda text: text.split(","), default=[], metavar="TIME,TIME", help="these origins instead"
    )
    backtest.add_argument("--every", metavar="DURATION", help="from one origin to the next (default: the horizon)")
    backtest.add_argument("--fit-once", action="store_true", help="fit at the first origin, and roll the forecasts on")
    backtest.add_argument("--refit-every", type=_at_least(1), metavar="N", help="fit at each Nth origin only")
    backtest.add_argument("--to", metavar="FILE", help="write every forecast there")
    tune = command("tune", "search for better settings, and print the job with them; publish nothing")
    predict = command("predict", "write predictions from the current model")
    for sub in (train, demo, backtest, tune, predict):
        sub.add_argument(
            "--workers", type=_at_least(1), metavar="N", help="start N local workers instead of joining TF_CONFIG"
        )
    for sub in (train, demo, backtest):
        sub.add_argument("--brief", action="store_true", help="print ten lines, as on a terminal, and not JSON")
    for sub in (train, demo, backtest, tune):
        sub.add_argument("--run-id", metavar="ID", help="an unfinished run resumes; a finished one changes nothing")
        sub.add_argument(
            "--metrics-port", type=_at_least(1), metavar="P", help="for Prometheus; local workers take P, P+1, ..."
        )
    for sub in (train, demo):
        sub.add_argument(
            "--if-changed", action="store_true", help="skip if data and job are those of the last finished run"
        )
        sub.add_argument("--pushgateway", metavar="URL", help="push the run's result there")
        sub.add_argument(
            "--predict-to", metavar="FILE", help="then predict from the current model; {run_id} is replaced"
        )
        sub.add_argument("--profile", metavar="DIR", help="write a TensorFlow profiler trace of some steps")

    train.add_argument(
        "--keep-runs", type=_at_least(1), metavar="N", help="then delete all but the newest N runs and the current one"
    )
    predict.add_argument(
        "--issue", action="store_true", help="check the newest data, store the forecast, and score the earlier ones"
    )
    predict.add_argument("--force", action="store_true", help="accept the rows that were refused as broken, for good")
    predict.add_argument("--pushgateway", metavar="URL", help="push the issue's result there")
    predict.add_argument("--to", metavar="FILE", help=".csv, .csv.gz or .parquet; local, or in a bucket")
    predict.add_argument(
        "--input", nargs="+", action="extend", default=[], metavar="FILES", help="instead of data.files"
    )
    predict.add_argument(
        "--part", choices=("train", "validation", "test", "all"), help="default: each series' last window"
    )
    predict.add_argument("--run-id", metavar="ID", help="this run's model instead")
    predict.add_argument("--plan", metavar="FILE", help="what if: its rows take the place of the known future")
    predict.add_argument("--samples", type=_at_least(1), metavar="N", help="write N seeded paths in place of quantiles")
    predict.add_argument("--explain", action="store_true", help="add the usual forecast, and each input's effect on it")
    predict.add_argument("--left-out", metavar="FILE", help="list each series or row without a prediction, and why")

    command("track", "score the issued forecasts against what has happened since")
    plot = command("plot", "draw a series or a total with its issued forecasts and its coming one")
    plot.add_argument("--series", metavar="ID", help="such as north/12, total or state=NSW")
    plot.add_argument("--target", metavar="COLUMN", help="default: the first")
    plot.add_argument("--explain", action="store_true", help="draw the coming forecast's parts too")
    plot.add_argument("--to", required=True, metavar="FILE", help=".png, .svg or .pdf")

    command("convert", "write the job's rows as TFRecord shards").add_argument("--to", required=True, metavar="DIR")
    runs = command("runs", "list the runs and their scores")
    runs.add_argument("--json", action="store_true")
    runs.add_argument(
        "--prune", type=_at_least(0), metavar="N", help="first delete all but the newest N and the current one"
    )
    command("rollback", "publish the model before the current one again")
    status = command("status", "show a release's jobs, pods, progress, last issue and last failure", job=False)
    status.add_argument("release", nargs="?", metavar="RELEASE")
    status.add_argument("--namespace", "-n")
    status.add_argument("--context")
    return root
