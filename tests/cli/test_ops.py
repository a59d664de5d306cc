import subprocess
import sys
from pathlib import Path


def ops(*arguments):
    """In a process of its own, since other tests register rules."""
    command = [sys.executable, "-m", "nnconv", "ops", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_the_support_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "support.md"
    assert page.read_text() == ops("--markdown"), "run: nnconv ops --markdown > docs/support.md"


def test_it_lists_built_in_and_plugged_in_rules(tmp_path):
    plugin = tmp_path / "rules.py"
    plugin.write_text("import nnconv\nnnconv.keras_layer('Mine')(lambda layer, build, x: x)")
    words = ops("--plugin", plugin).replace(",", " ").split()
    assert {"Mine", "Conv2D", "relu", "K.mean", "Softmax"} <= set(words)
