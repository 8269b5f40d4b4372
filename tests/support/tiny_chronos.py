"""A tiny network of Chronos-2's shape with drawn weights, and what the makers' library forecasts with it.

After `make peers`, `python -m tests.support.tiny_chronos` asks the library again.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.pretrained import generated_cases, their
from tests.support import write_job
from trainer.models.pretrained.architecture import Architecture

REFERENCE = Path(__file__).parent / "chronos_reference.npz"
CONFIG = {
    "architectures": ["Chronos2Model"],
    "model_type": "t5",
    "chronos_config": {
        "context_length": 128,
        "input_patch_size": 8,
        "input_patch_stride": 8,
        "output_patch_size": 8,
        "max_output_patches": 4,
        "quantiles": [0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99],
        "use_arcsinh": True,
        "use_reg_token": True,
    },
    "d_model": 16,
    "d_ff": 32,
    "d_kv": 4,
    "num_heads": 3,
    "num_layers": 2,
    "feed_forward_proj": "relu",
}


def write(folder, seed=0):
    random, tensors = np.random.RandomState(seed), {}
    for name, shape in Architecture.model_validate(CONFIG).shapes().items():
        drawn = random.normal(0, shape[-1] ** -0.5, shape) * (0.3 if name.startswith("output") else 1)
        tensors[name] = (drawn + ("layer_norm" in name)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "README.md").write_text("---\nlicense: cc0-1.0\n---\nDrawn weights.\n")
    return str(folder)


def untuned_job(folder):
    """Write a short series, the network and a job that uses it as it is, and return the job."""
    return write_job(
        folder,
        {"data/a.csv": "y\n" + "".join(f"{9 + step % 7}\n" for step in range(60))},
        columns={"target": "y", "features": "y"},
        window={"length": 16, "horizon": 2},
        split={"validation": 0, "test": 0},
        model={"kind": "pretrained", "source": write(folder / "tiny")},
        train={"epochs": 0},
    )


def cases():
    """Some are longer than the tiny network's context, and the last goes two passes beyond its horizon."""
    return generated_cases() | {"long_horizon": generated_cases(70)["covariates"]}


def real_cases():
    return {"covariates": generated_cases()["covariates"], "holes": generated_cases()["holes"]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"tiny": (write(Path(scratch, "tiny")), cases()), "real": ("amazon/chronos-2", real_cases())}
        forecasts = {
            f"{size}_{name}": values
            for size, (source, chosen) in sources.items()
            for name, (_, values) in their("forecast", chosen, source, Path(scratch)).items()
        }
    np.savez_compressed(REFERENCE, **forecasts)
