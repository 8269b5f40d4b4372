"""`hydrology.py DATA FOLDER EPOCHS RATE BATCH` runs neuralhydrology from CSV files to a test score."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from neuralhydrology.evaluation import get_tester
from neuralhydrology.training.basetrainer import BaseTrainer
from neuralhydrology.utils.config import Config

STATIC = ["lon", "lat", "area_km2", "elev_min_m", "elev_median_m", "elev_max_m"]
PERIODS = {"train": (1999, 2010), "validation": (2011, 2013), "test": (2014, 2018)}


def configured(folder: Path, series: dict[str, pd.DataFrame], attributes: pd.DataFrame, **settings: Any) -> Config:
    """Write the data as neuralhydrology reads it, with a netCDF file for each series, and return its settings."""
    for name in ("time_series", "attributes"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, rows in series.items():
        rows.to_xarray().to_netcdf(folder / f"time_series/{name}.nc")
    attributes.to_csv(folder / "attributes/attributes.csv")
    (folder / "basins.txt").write_text("\n".join(series))
    base = {f"{period}_basin_file": folder / "basins.txt" for period in PERIODS}
    base |= {"dataset": "generic", "data_dir": folder, "run_dir": folder / "runs", "experiment_name": "peer"}
    base |= {"model": "cudalstm", "head": "regression", "output_activation": "linear", "hidden_size": 64}
    base |= {"loss": "NSE", "optimizer": "Adam", "clip_gradient_norm": 1, "predict_last_n": 1, "output_dropout": 0}
    base |= {"static_attributes": list(attributes), "device": "cpu", "num_workers": 0, "seed": 0, "verbose": 0}
    return Config(base | {"log_tensorboard": False, "log_n_figures": 0, "metrics": ["NSE"]} | settings)


def main(data: Path, folder: Path, epochs: int, rate: float, batch: int) -> None:
    """Train an LSTM on the basins, and print its median NSE on the test years as JSON."""
    columns = ["Ptot", "Temp", "Evap", "Qmmd"]
    paths = sorted(data.glob("basins/*.csv"))
    series = {path.stem: pd.read_csv(path, index_col="date", parse_dates=True)[columns] for path in paths}
    dates = {f"{period}_start_date": f"01/01/{years[0]}" for period, years in PERIODS.items()}
    dates |= {f"{period}_end_date": f"31/12/{years[1]}" for period, years in PERIODS.items()}
    cosine = {epoch + 1: rate * (1 + math.cos(math.pi * (epoch + 0.5) / epochs)) / 2 for epoch in range(epochs)}
    config = configured(
        folder,
        series,
        pd.read_csv(data / "attributes.csv", index_col=0)[STATIC],
        dynamic_inputs=columns[:3],
        target_variables=columns[3:],
        seq_length=180,
        batch_size=batch,
        epochs=epochs,
        learning_rate={0: rate} | cosine,
        initial_forget_bias=3,
        validate_every=1,
        validate_n_random_basins=len(series),
        **dates,
    )
    trainer = BaseTrainer(config)
    trainer.initialize_training()
    trainer.train_and_validate()
    tester = get_tester(config, config.run_dir, "test", init_model=True)
    results = tester.evaluate(save_results=False, metrics=["NSE"])
    print(json.dumps({"median_nse": pd.Series([each["1D"]["NSE"] for each in results.values()]).median()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5]))
