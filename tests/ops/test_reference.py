import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nnconv import Op, ops
from nnconv.cli import main
from nnconv.ir.reference import meaning, parameters


def test_the_page_is_current():
    """In a process of its own, since other tests define ops."""
    printed = subprocess.check_output([sys.executable, "-m", "nnconv", "ops", "--reference"])
    page = Path(__file__).parents[2] / "docs/ops.md"
    assert page.read_text() == printed.decode(), "run: nnconv ops --reference > docs/ops.md"


@pytest.mark.parametrize("op", ops.CORE_OPS.values(), ids=str)
def test_the_meaning_speaks_of_every_operand_and_attribute(op):
    operands, attributes = parameters(op)
    names = {name.lstrip("*") for name in (*operands, *attributes)}
    assert names <= set(re.findall(r"\w+", meaning(op)))


def test_help_and_the_command_agree(capsys):
    assert main(["ops", "conv"]) == 0
    entry = capsys.readouterr().out
    assert "(outputs, inputs / group, *kernel)" in entry
    assert "group: int = 1" in entry
    assert " ".join(entry.split()) in " ".join(pydoc.render_doc(ops.Conv).split())
    assert Op.__doc__.startswith("An operation.")


def test_an_unknown_op(capsys):
    assert main(["ops", "Conv2"]) == 1
    assert "Did you mean 'Conv'" in capsys.readouterr().err
