"""`python -m benchmarks [NAME[:key=value,...] ...]` runs benchmarks, and prints one JSON document for each."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import yaml

from benchmarks import (
    accuracy,
    bad_nights,
    board,
    day_ahead,
    explain,
    faults,
    fev,
    input_speed,
    logs,
    many_series,
    nights,
    overheads,
    pretrained,
    pretrained_tuning,
    reading,
    rounds,
    size,
    special_days,
    stock_outs,
    sums,
    tables,
    training_speed,
    versions,
    wire,
)

BENCHMARKS = {
    "input": input_speed.measure,
    "input-wait": input_speed.waiting,
    "many-series": input_speed.many_series,
    "training": training_speed.beside_fit,
    "scaling": training_speed.scaling,
    "growth": size.growth,
    "two-workers": many_series.two_workers,
    "large-night": many_series.night,
    "one-more-day": size.one_more_day,
    "log": logs.summing,
    "filings": reading.filings,
    "one-file": reading.one_file,
    "parsers": reading.beside_parsers,
    "wire": wire.preparing,
    "wire-training": wire.training,
    "faults": faults.measure,
    "ett": accuracy.ett,
    "rivers": accuracy.rivers,
    "beijing": accuracy.beijing,
    "time-to-score": accuracy.time_to_score,
    "examples": accuracy.examples,
    "tiny-run": overheads.tiny_run,
    "tiny-draft": overheads.tiny_draft,
    "pretrained-night": overheads.pretrained_night,
    "demo": overheads.demo,
    "large-category": overheads.large_category,
    "backtest": rounds.backtest,
    "tune": rounds.tune,
    "side-by-side": rounds.side_by_side,
    "nights": nights.replay,
    "versions": versions.replay,
    "versions-memory": versions.memory,
    "special-days": special_days.measure,
    "bad-nights": bad_nights.measure,
    "stock-outs": stock_outs.measure,
    "explain": explain.cost,
    "board": board.board,
    "day-ahead": day_ahead.measure,
    "fev": fev.measure,
    "mlforecast": many_series.beside_mlforecast,
    "untuned": board.untuned,
    "spare-parts": sums.spare_parts,
    "hierarchy": sums.hierarchy,
    "cost-of-sums": sums.cost,
    "probabilities": tables.probabilities,
    "simulation": tables.simulation,
    "pretrained-agreement": pretrained.agreement,
    "zero-shot": pretrained.zero_shot,
    "fine-tuning-steps": pretrained_tuning.steps,
    "fine-tuning": pretrained_tuning.gain,
}


def main() -> None:
    """Run the named benchmarks, or all of them, each in a temporary folder, and print their figures."""
    parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/benchmarks.md.")
    parser.add_argument("names", nargs="*", metavar="NAME[:key=value,...]", help=f"default: {' '.join(BENCHMARKS)}")
    os.environ["NO_GCE_CHECK"] = "true"
    for given in parser.parse_args().names or BENCHMARKS:
        name, _, listed = given.partition(":")
        if name not in BENCHMARKS:
            parser.error(f"{name} is none of {', '.join(BENCHMARKS)}")
        options = {
            key: yaml.safe_load(value) for key, _, value in (each.partition("=") for each in listed.split(",")) if key
        }
        with tempfile.TemporaryDirectory(prefix="shardfit-benchmark-") as folder:
            figures = json.dumps({name: BENCHMARKS[name](Path(folder), **options)})
        print(
            json.dumps(json.loads(figures, parse_float=lambda text: float(f"{float(text):.4g}")), indent=1), flush=True
        )


if __name__ == "__main__":
    main()
