"""A short run of every target. Long runs are made by hand: `python -m tests.fuzz --help`."""

import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.harness import TARGETS


def test_damaged_inputs_convert_or_are_refused(tmp_path):
    options = ["--quick", "--count", "60", "--seconds", "30", "--folder", tmp_path]
    command = [sys.executable, "-m", "tests.fuzz", "all", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    reached = re.findall(r"(\w+): [1-9]\d* converted, [1-9]\d* refused, 0 faults", run.stdout)
    assert reached == list(TARGETS)
