"""A client that has nothing but TensorFlow: JSON requests on standard input, each model's answer on standard output."""

import json
import sys
from pathlib import Path

sys.modules["trainer"] = None  # so that importing it fails

import tensorflow as tf  # noqa: E402


def answer(folder, columns):
    names = json.loads(Path(folder, "assets.extra", "shardfit.json").read_text())
    model = tf.saved_model.load(folder)
    signature = model.signatures["serving_default"]
    given = {}
    for column, name in names["inputs"].items():
        values, dtype = columns[column], signature.structured_input_signature[1][name].dtype
        if column in names["lengths"]:
            lists = tf.ragged.constant(values, dtype)
            lengths = lists.row_lengths(lists.ragged_rank)
            given[names["lengths"][column]] = lengths.to_tensor() if lists.ragged_rank > 1 else lengths
            given[name] = lists.flat_values
        else:
            given[name] = tf.constant(values, dtype)
    return {
        name: (values.numpy().astype(str) if values.dtype == tf.string else values.numpy()).tolist()
        for name, values in signature(**given).items()
    }


if __name__ == "__main__":
    json.dump({key: answer(*request) for key, request in json.load(sys.stdin).items()}, sys.stdout)
