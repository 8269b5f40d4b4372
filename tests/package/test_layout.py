"""Imports follow the data, one way."""

import ast
import graphlib
import re
from typing import get_args

from benchmarks import harness
from tests.support import ROOT
from trainer.config.sections import Promotion
from trainer.scoring.metrics import METRICS, Scores

# A package may import only those before it.
ORDER = """
    errors limits words codec compression internals tensorflow_import monitoring config storage formats cluster
    data features drafting pipeline models training forecasts scoring learning serving runs report recipes commands
    arguments cli api __main__
""".split()  # noqa: SIM905
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in (ROOT / "trainer").rglob("*.py")
}
del TREES["trainer"]  # It only hands out the public names.


def imports(module):
    """Those in functions and under TYPE_CHECKING count too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom):
            names = [
                f"{node.module}.{each.name}" if f"{node.module}.{each.name}" in TREES else node.module
                for each in node.names
            ]
            yield from (name for name in names if name in TREES and name != module)


def test_no_import_points_down():
    def place(module):
        return ORDER.index(module.split(".")[1])

    assert [(module, other) for module in TREES for other in imports(module) if place(other) > place(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter({each: set(imports(each)) for each in TREES}).static_order())) == len(
        TREES
    )


def test_the_job_and_the_summary_know_the_table_of_metrics():
    offered = get_args(get_args(Promotion.model_fields["metric"].annotation)[0])
    assert all(METRICS[name].better for name in offered)
    assert set(METRICS) <= set(Scores.__annotations__)


def test_no_test_imports_another():
    importing = re.compile(r"^(from|import) tests\b.*\btest_", re.MULTILINE)
    assert [path.name for path in (ROOT / "tests").rglob("*.py") if importing.search(path.read_text())] == []


def test_the_benchmarks_find_the_examples():
    assert (harness.EXAMPLES / "rivers.yaml").is_file()
