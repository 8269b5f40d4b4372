"""`loaders.py NAME FOLDER` times a peer's loader on the generated files. A first pass is its set-up and one epoch."""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from hydrology import configured
from neuralforecast.models import NHITS
from neuralforecast.tsdataset import TimeSeriesDataset, TimeSeriesLoader
from neuralhydrology.datasetzoo import get_dataset

FEATURES, STATIC = [f"x{index}" for index in range(3)], [f"s{index}" for index in range(13)]
LENGTH, BATCH, TIMED_BATCHES = 48, 256, 150


def neuralhydrology(frames: list[pd.DataFrame]) -> Iterator[object]:
    """Return the shuffled batches of neuralhydrology's data loader."""
    days = pd.date_range("1900-01-01", periods=len(frames[0]), name="date")
    series = {f"s{frame['id'][0]}": frame[[*FEATURES, "y"]].set_index(days) for frame in frames}
    attributes = pd.DataFrame([frame[STATIC].iloc[0] for frame in frames], index=list(series))
    with tempfile.TemporaryDirectory() as folder:
        dates = {"train_start_date": f"{days[0]:%d/%m/%Y}", "train_end_date": f"{days[-1]:%d/%m/%Y}"}
        settings = {"dynamic_inputs": FEATURES, "target_variables": ["y"], "seq_length": LENGTH}
        config = configured(Path(folder), series, attributes, train_dir=Path(folder), **settings, **dates)
        dataset = get_dataset(config, is_train=True, period="train")
    return iter(torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, collate_fn=dataset.collate_fn))


def neuralforecast(frames: list[pd.DataFrame]) -> Iterator[object]:
    """Return neuralforecast's batches. Its loader yields whole series, so windows are sampled as its models do."""
    rows = pd.concat(frames).rename(columns={"id": "unique_id", "t": "ds"})
    static = rows.groupby("unique_id")[STATIC].first().reset_index()
    dataset = TimeSeriesDataset.from_df(rows[["unique_id", "ds", "y", *FEATURES]], static)[0]
    model = NHITS(h=1, input_size=LENGTH, hist_exog_list=FEATURES, stat_exog_list=STATIC)
    model.val_size = model.test_size = 0

    def batches() -> Iterator[object]:
        while True:
            for batch in TimeSeriesLoader(dataset, batch_size=model.batch_size, shuffle=True):
                windows, static, static_cols, usable, _, temporal_cols = model._create_windows(batch, step="train")
                chosen = torch.randperm(len(usable))[:BATCH]
                yield model._sample_windows(windows, static, static_cols, temporal_cols, chosen, usable)

    return batches()


def main(name: str, folder: Path) -> None:
    """Time some batches of the named loader, and print its windows per CPU second as JSON."""
    torch.set_num_threads(1)
    began = time.process_time()
    frames = [pd.read_csv(path) for path in sorted(folder.glob("data/*.csv"))]
    batches = {"neuralhydrology": neuralhydrology, "neuralforecast": neuralforecast}[name](frames)
    next(batches)
    ready, count = time.process_time(), 0
    for count, _ in enumerate(itertools.islice(batches, TIMED_BATCHES), 1):  # noqa: B007
        if time.process_time() - ready > 5:
            break
    later = count * BATCH / (time.process_time() - ready)
    windows = sum(len(frame) - LENGTH + 1 for frame in frames)
    print(json.dumps({"windows": count * BATCH, "first": windows / (ready - began + windows / later), "later": later}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
