"""The package as users install it: from a wheel and from a git URL, and run outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support import ROOT
from tests.support.pages import snippets

IMPORT_ALL = """
import importlib, pkgutil, trainer
for module in pkgutil.walk_packages(trainer.__path__, "trainer."):
    module.name.endswith("__main__") or importlib.import_module(module.name)
"""


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that a build needs, as they are now, in a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "trainer", folder / "trainer", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(
        ROOT / "examples/gpu", folder / "examples/gpu", ignore=shutil.ignore_patterns("build", "*.egg-info")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    who = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), (*who, "commit", "-m", "All")):
        run("git", *arguments, cwd=folder)
    return folder


def installed(folder, requirement):
    """An environment that borrows this one's dependencies, but not its editable shardfit. Returns its programs."""
    venv.create(folder)
    [packages] = folder.glob("lib/python*/site-packages")
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(*pip, "install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", requirement)
    where = run(folder / "bin/python", "-c", "import trainer; print(trainer.__file__)", cwd=folder)
    assert where.startswith(str(packages))
    return folder / "bin"


@pytest.mark.slow
def test_the_demo_from_a_wheel_beats_its_baseline_and_serves_as_the_docs_say(repository, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository)
    programs = installed(tmp_path / "environment", next(tmp_path.glob("*.whl")))
    assert "Promoted to version 1" in run(programs / "shardfit", "demo", cwd=tmp_path)
    summary = json.loads(next(tmp_path.glob("shardfit-demo/output/runs/*/summary.json")).read_text())
    assert summary["workers"] == 2
    assert summary["test"]["median_nse"] > 0.95 > 0.2 > summary["baseline"]["median_nse"]
    script = snippets("docs/serving.md")[0] + "print(float(flow[0, 0]))"
    # Of 4 mm of steady rain, the generator's soil evaporates between 1 and 2.2.
    assert 1.5 < float(run(programs / "python", "-c", script, cwd=tmp_path)) < 3.5


@pytest.mark.slow
def test_the_demo_from_a_git_url(repository, tmp_path):
    programs = installed(tmp_path / "environment", f"git+{repository.as_uri()}")
    run(programs / "shardfit", "demo", "--workers=1", "--set=train.epochs=1", cwd=tmp_path)
    assert next(tmp_path.glob("shardfit-demo/output/runs/*/report.html")).stat().st_size


def test_the_gpu_install_differs_only_in_its_tensorflow(repository, tmp_path):
    def wheel(source):
        out = tmp_path / source
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out, repository / source)
        with zipfile.ZipFile(next(out.glob("*.whl"))) as files:
            code = {name: files.read(name) for name in files.namelist() if re.search("^trainer/|entry_points", name)}
            [metadata] = (files.read(name).decode() for name in files.namelist() if name.endswith("/METADATA"))
        needs = re.findall(r"(?m)^Requires-Dist: ([^;\n]*)(?:.*(extra == .*))?", metadata)
        return code, {name + extra for name, extra in needs}

    (cpu_code, cpu), (gpu_code, gpu) = wheel("."), wheel("examples/gpu")
    assert gpu_code == cpu_code
    assert any(re.match(r'deltalake.*extra == "delta"', each) for each in gpu)
    [cuda] = gpu - cpu
    assert cpu - gpu == {cuda.replace("tensorflow[and-cuda]", name) for name in ("tensorflow", "tensorflow-cpu")}


@pytest.mark.slow
def test_the_demo_on_the_lowest_declared_versions(repository, tmp_path):
    """It needs the package index, and 2 GB of disk while it runs."""
    venv.create(environment := tmp_path / "environment", symlinks=True)
    try:
        lowest = ("--resolution=lowest-direct", "--only-binary=:all:", "--no-binary=shardfit", "--no-cache")
        into = ("--python", environment / "bin/python", "--requirements=pyproject.toml", ".")
        run(sys.executable, "-m", "uv", "pip", "install", *lowest, *into, cwd=repository)
        assert next(environment.glob("lib/*/site-packages/matplotlib-3.10.0.*"))
        assert "Promoted to version 1" in run(environment / "bin/shardfit", "demo", cwd=tmp_path)
        assert next(tmp_path.glob("shardfit-demo/output/runs/*/report.html")).stat().st_size
        run(environment / "bin/python", "-c", IMPORT_ALL, cwd=tmp_path)
    finally:
        shutil.rmtree(environment)
