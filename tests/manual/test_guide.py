"""The first guide's commands run on a terminal, and print what the guide shows."""

import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import COMMAND, ROOT

# These differ between runs or processors: a run's id, the blend, a total's forecast, and any decimal.
UNSTABLE = re.compile(r"\d{8}-\d{6}-\w{4}|(?<=Blending ).*|(?<=,)(?:\d+,){4}\d+\.\d+|\d+\.\d+")


def steps():
    """Return each block of commands in the guide, with the output that is shown below it."""
    text = (ROOT / "docs/first-forecast.md").read_text()
    pairs = re.findall(r"^```sh\n(.*?)^```\n\n```text\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert len(pairs) == text.count("```sh\n") > 0
    return pairs


def on_a_terminal(commands, folder):
    """Run the commands with a terminal as their output, and return what it was sent."""
    programs = f'shardfit() {{ {shlex.join(COMMAND)} "$@"; }}\npython() {{ {shlex.quote(sys.executable)} "$@"; }}\n'
    reader, writer = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": writer, "stderr": writer}
    with subprocess.Popen(["bash", "-ec", programs + commands], cwd=folder, **streams) as shell:
        os.close(writer)
        printed = b""
        with contextlib.suppress(OSError):  # Linux ends a closed terminal with an error.
            while chunk := os.read(reader, 1 << 16):
                printed += chunk
    os.close(reader)
    assert shell.returncode == 0, printed.decode()
    return printed.decode()


def not_printed(shown, printed):
    """Return the first stretch between two `...` that was not printed in its turn, or None."""
    shown, printed = (" ".join(UNSTABLE.sub("#", text.replace("\r", "")).split()) for text in (shown, printed))
    for stretch in shown.split("..."):
        _, found, printed = printed.partition(stretch.strip()) if stretch.strip() else ("", True, printed)
        if not found:
            return stretch
    return None


def test_a_stale_line_is_noticed():
    printed = "9 series\r\nmae   5.4\r\nDone\r\n"
    assert not_printed("9 series\nmae 5.1\n...", printed) is None
    assert not_printed("8 series\n...", printed)
    assert not_printed("Done\n...\n9 series", printed)


@pytest.mark.slow
def test_the_first_guide_prints_what_it_shows(tmp_path):
    for commands, shown in steps():
        printed = on_a_terminal(commands, tmp_path)
        assert not_printed(shown, printed) is None, printed

    means = pd.read_csv(tmp_path / "forecast.csv").pivot_table("sold:mean", "time", "level", aggfunc="sum")
    assert means["shop"].tolist() == pytest.approx(means["series"].tolist(), rel=1e-5)
    assert means["total"].tolist() == pytest.approx(means["series"].tolist(), rel=1e-5)
    [summary] = (json.loads(each.read_text()) for each in tmp_path.glob("output/sales/runs/*/summary.json"))
    assert summary["test"]["mae"] == pytest.approx(5.4, rel=0.1)
    assert summary["test"]["coverage"] == pytest.approx(0.8, abs=0.05)
    assert (tmp_path / "output/sales/tracking/report.html").stat().st_size
    assert (tmp_path / "total.png").read_bytes().startswith(b"\x89PNG")
