"""`chronos2.py forecast|tune SOURCE CASES.pickle RESULTS.pickle` runs Chronos-2 with its authors' library.

CASES maps a name to a horizon, quantile levels and the library's own inputs. It prints each case's CPU seconds.
"""

import json
import pickle
import sys
import tempfile
import time
from pathlib import Path

import torch
from chronos import Chronos2Pipeline
from transformers import TrainerCallback


def forecast(pipeline, case):
    """Return the CPU seconds that forecasting a case takes, and the quantiles."""
    began = time.process_time()
    quantiles, _ = pipeline.predict_quantiles(case["inputs"], case["horizon"], list(case["levels"]))
    return time.process_time() - began, torch.stack(quantiles).numpy()  # [series, target, step, level]


def tune(pipeline, case):
    """Return the mean CPU seconds of a LoRA step, not counting the first, and None in place of quantiles."""
    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.process_time())

    with tempfile.TemporaryDirectory() as folder:
        pipeline.fit(
            case["inputs"],
            case["horizon"],
            finetune_mode="lora",
            context_length=case["length"],
            min_past=case["length"],
            num_steps=case["steps"] + 1,
            batch_size=case["batch"],
            output_dir=folder,
            callbacks=[Clock()],
            disable_tqdm=True,
        )
    return (ends[-1] - ends[0]) / case["steps"], None


if __name__ == "__main__":
    work, source, cases, results = sys.argv[1:]
    pipeline = Chronos2Pipeline.from_pretrained(source, device_map="cpu")
    work = {"forecast": forecast, "tune": tune}[work]
    done = {name: work(pipeline, case) for name, case in pickle.loads(Path(cases).read_bytes()).items()}
    Path(results).write_bytes(pickle.dumps({name: values for name, (_, values) in done.items()}))
    print(json.dumps({name: seconds for name, (seconds, _) in done.items()}))
