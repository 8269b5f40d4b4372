"""A SavedModel's pretrained weights go into variables files of their own, which an output holds once for all runs.

A TensorFlow checkpoint is an index and any number of data files. So the model is saved with those weights emptied, and
its index is then merged with the stored one of the shared files. Only the first run that needs them writes them.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer import codec, storage
from trainer.serving.stored import SharedFile, is_stored
from trainer.tensorflow_import import tf

_ONLY_FILE = ".data-00000-of-00001"


@dataclass(frozen=True)
class Pretrained:
    """Pretrained holds one network's variables that were loaded from a file of weights, and that never change."""

    sha256: str  # of that file
    variables: list[Any]


def save(
    module: Any, pretrained: Sequence[Pretrained], folder: Path, shared: storage.OwnFiles, signature: Any
) -> dict[str, SharedFile]:
    """Write a SavedModel without its pretrained weights, and return the `shared` file for each file that it lacks."""
    module.pretrained = [each.variables for each in pretrained]
    with _emptied([variable for each in pretrained for variable in each.variables]):
        tf.saved_model.save(
            module, str(folder), signature, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
    if not pretrained:
        return {}

    prefix = str(folder / "variables/variables")
    reader = tf.train.load_checkpoint(prefix)
    own = {
        key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map() if not key.startswith("pretrained/")
    }
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        parts = [str(Path(scratch, str(number))) for number in range(1 + len(pretrained))]
        _write(own, parts[0])
        files = [_share(each, number, parts[1 + number], shared) for number, each in enumerate(pretrained)]
        for file in (folder / "variables").iterdir():
            file.unlink()
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False)
    _, *lacking = sorted(folder.glob("variables/variables.data-*"))
    for file in lacking:
        file.unlink()
    return {file.relative_to(folder).as_posix(): each for file, each in zip(lacking, files, strict=True)}


@contextmanager
def _emptied(variables: Sequence[Any]) -> Iterator[None]:
    """Let these variables hold nothing within the block. Their values are set aside, and not copied."""
    values = [each.read_value() for each in variables]
    try:
        for each in variables:
            tf.raw_ops.AssignVariableOp(resource=each.handle, value=tf.zeros(0, each.dtype))
        yield
    finally:
        for each, value in zip(variables, values, strict=True):
            tf.raw_ops.AssignVariableOp(resource=each.handle, value=value)


def _write(tensors: Mapping[str, Any], prefix: str) -> None:
    """Write a checkpoint of these tensors, by their keys."""
    keys, whole = list(tensors), [""] * len(tensors)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=keys, shape_and_slices=whole, tensors=list(tensors.values()))


def _share(pretrained: Pretrained, number: int, prefix: str, shared: storage.OwnFiles) -> SharedFile:
    """Put the index of these weights at `prefix`, and return their data file, which is stored if need be.

    Its name follows from the values, since a few are computed from the published ones, and machines round differently.
    """
    values = [each.read_value() for each in pretrained.variables]
    content = [(tuple(each.shape), tf.fingerprint(tf.reshape(each, (1, -1))).numpy()) for each in values]
    stem = f"{pretrained.sha256}-{codec.digest(content)}"
    data = SharedFile(name=f"{stem}.bin", size=sum(each.shape.num_elements() * each.dtype.size for each in values))
    index = shared.url(f"{stem}-{number}.index")
    if is_stored(data, shared) and storage.stat(index):
        storage.download(index, Path(f"{prefix}.index"))
        Path(prefix + _ONLY_FILE).touch()  # Merging only renames it.
    else:
        _write({f"pretrained/{number}/{at}/.ATTRIBUTES/VARIABLE_VALUE": each for at, each in enumerate(values)}, prefix)
        storage.upload(Path(prefix + _ONLY_FILE), shared.url(data["name"]))
        storage.upload(Path(f"{prefix}.index"), index)
    return data
