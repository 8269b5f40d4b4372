"""The docs' snippets run, their links lead somewhere, and the reference leaves no setting out."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import types

import pytest
import yaml

import trainer
from tests.support import COMMAND, DATA, ROOT, needs_data
from tests.support.pages import snippets
from trainer import Job

PAGES = [
    ROOT / "CHANGELOG.md",
    ROOT / "README.md",
    ROOT / "examples/README.md",
    ROOT / "examples/passengers/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]


def python_snippets(about_frames):
    """Return the snippets of the Python page's section on DataFrames, or else all its others."""
    section = (ROOT / "docs/python.md").read_text().split("\n## From a DataFrame\n")[1].split("\n## ")[0]
    return [each for each in snippets("docs/python.md") if (each in section) == about_frames]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.slow
def test_the_python_snippets_run_and_their_model_trains(tmp_path, monkeypatch):
    module = types.ModuleType("my_model")
    monkeypatch.setitem(sys.modules, "my_model", module)
    for snippet in python_snippets(about_frames=False):
        exec(snippet, vars(module))
    lines = (f"{day},{rain},{flow}" for day, rain, flow in zip(*module.rows.values(), strict=True))
    (tmp_path / "rows.csv").write_text("\n".join(["day,rain,flow", *lines]))
    own = {"data": {"files": tmp_path / "rows.csv"}, "output": tmp_path / "output"}
    own |= {"model": {"kind": "my_model:build", "units": 8}, "train": {"batch_size": 16, "learning_rate": 0.02}}
    assert trainer.train(Job(**module.job.model_dump() | own))["test"]["median_nse"] > 0.95


@pytest.mark.slow
def test_the_dataframe_snippets_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in python_snippets(about_frames=True):
        exec(snippet, names)
    assert list(names["forecast"]) == ["unique_id", "ds", "step", "y", "y:q0.1", "y:q0.5", "y:q0.9"]
    assert len(names["forecast"]) == 4 * 7
    assert names["forecasts"].origin.nunique() == 3
    assert names["scores"]["test"]["mae"] < names["scores"]["baseline"]["mae"]
    assert max(names["summary"]["importance"], key=names["summary"]["importance"].get) in ("promotion", "y")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/README.md").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == {"README.md"}


def test_the_architecture_names_files_that_exist():
    names = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert names
    assert [name for name in names if not (ROOT / "trainer" / name).exists() and not (ROOT / name).exists()] == []


def test_the_reference_names_every_setting_and_its_job_is_valid():
    text = (ROOT / "docs/job-file.md").read_text()
    sections = Job(**yaml.safe_load(snippets("docs/job-file.md", "yaml")[0])).model_dump(exclude={"name", "output"})
    keys = [(section, key) for section, settings in sections.items() for key in settings]
    assert [pair for pair in keys if not re.search(r"`({}\.)?{}`".format(*pair), text)] == []


@pytest.mark.slow
@needs_data("titanic")
def test_the_example_of_a_table_runs(tmp_path):
    folder = shutil.copytree(ROOT / "examples/passengers", tmp_path / "passengers")
    (tmp_path / "data").symlink_to(DATA)
    script = f'shardfit() {{ {shlex.join(COMMAND)} "$@"; }}\n' + snippets("examples/passengers/README.md", "sh")[0]
    printed = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True, check=True).stdout
    result = json.loads(printed[printed.index("{") :])
    assert result["rows"] == 191 and result["scores"]["auc"] > 0.8
