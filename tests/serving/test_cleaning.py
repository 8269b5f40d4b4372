"""Training and the SavedModel make the same of every cell."""

import sys

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.readers import read_source
from trainer import Job
from trainer.data.listing import reading_for
from trainer.data.partition.bounds import clip
from trainer.data.partition.missing_values import with_default
from trainer.models.scaling import Lookups
from trainer.serving.cleaning import Cleaner, FlatColumns
from trainer.serving.interface import Interface
from trainer.tensorflow_import import tf

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
WORDS = ["north", "a b", "?", "NA", "é", "河", "-9999", "-9999.0", "-9999,0", "-9.999e3", "+7", "7.", "1e999", "9" * 40]
TEXTS = st.lists(
    st.sampled_from([*SPACES, *WORDS * 2, "\u200b", "\ufeff", "\u180e"]) | st.characters(codec="utf-8"), max_size=3
)
NUMBERS = st.sampled_from([-9999.0, 7.0, 5.0, float("nan")]) | st.floats(-1e6, 1e6, width=32)
JOB = Job(
    data={"missing": [-9999, 7, "?", "\u3000NA"]},
    columns={
        "target": "y",
        "features": ["plain", "recoded", "tags", "x"],
        "types": {"plain": "category", "recoded": "category", "tags": "category_list"},
        "recode": {"recoded": {"north": "N", "a\u00a0b": None, "?": "asked"}, "x": {"5": 0.5, "7": 8}},
        "defaults": {"recoded": "none", "x": 2},
        "minimum": {"x": -50},
        "maximum": {"x": 1000},
    },
)
CLEANER = Cleaner(JOB, Interface.of(JOB), Lookups())


@settings(max_examples=60)
@given(st.lists(st.tuples(TEXTS.map("".join), NUMBERS), min_size=1, max_size=30))
@example([(f"{space}{word}{space}", 1.0) for space in SPACES for word in ("", "a\u00a0b", *WORDS)])
def test_every_cell_is_cleaned_alike(cells):
    texts, numbers = map(list, zip(*cells, strict=True))
    source = {"plain": texts, "recoded": texts, "tags": [[text] for text in texts], "x": numbers, "y": numbers}
    [chunk] = read_source(source, reading_for(JOB), JOB.columns.inputs, ["y"])
    trained = {name: with_default(JOB, name, clip(JOB, name, column)[0]) for name, column in chunk.values.items()}

    raw = dict.fromkeys(("plain", "recoded", "tags"), tf.constant(texts)) | {"x": tf.constant(numbers)}
    served = CLEANER(FlatColumns(raw, {"tags": tf.ones(len(texts), tf.int64)}))
    for name, column in {**trained, "tags": trained["tags"].flatten()}.items():
        if name in ("plain", "recoded", "tags"):
            assert [text.decode() or None for text in served.values[name].numpy()] == column.to_pylist(), name
    assert served.lengths["tags"].numpy().tolist() == [len(tags) for tags in trained["tags"].to_pylist()]
    np.testing.assert_array_equal(served.values["x"], trained["x"])
