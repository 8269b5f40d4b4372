"""The chart's files and the programs that check them, for the tests with and without a cluster."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support import ROOT

CHART = ROOT / "helm/shardfit"
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
PATH = f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"


def program(name):
    """Where a program is. Without it the test is skipped, with the reason that .ci/tools has left."""
    path = shutil.which(name, path=PATH)
    if not path:
        reason = ROOT / f".tools/{name}.missing"
        pytest.skip(reason.read_text().strip() if reason.exists() else f"{name} is missing; `make tools` installs it")
    return path


def run(*command, stdin=None, check=True):
    done = subprocess.run(
        command, input=stdin, env=os.environ | {"PATH": PATH}, capture_output=True, text=True, timeout=600
    )
    assert not (check and done.returncode), f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def dashboard_queries(**variables):
    """Each panel's title and queries, with Grafana's variables filled in."""
    variables["__rate_interval"] = "1m"  # What Grafana makes of it until it is told the scrape interval.
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            yield panel["title"], re.sub(r"\$(\w+)", lambda found: variables[found[1]], target["expr"])
