"""The manual's programs run, and its reference leaves nothing out."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import nnconv
from nnconv.tensor import Tensor

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


@pytest.fixture(autouse=True)
def folder(command):
    shutil.copytree(ROOT / "examples", "examples")
    Path("sparsify.py").write_text(blocks("writing-passes.md", "python")[0])


@pytest.mark.parametrize(
    "name", ["writing-passes.md", "graph.md", "extending.md", "api.md", "ir.md"]
)
def test_the_programs_run(name):
    assert blocks(name, "python")
    for program in blocks(name, "python"):
        names = {"__name__": "manual"}
        exec(program, names)
        for test in [own for key, own in names.items() if key.startswith("test_")]:
            test()


def test_the_commands_run(command):
    script = "".join(blocks("writing-passes.md", "sh"))
    lines = script.replace("--verify", "--verify --no-framework").splitlines()
    printed = "".join(command(*shlex.split(line)[1:]) for line in lines)
    assert re.search(r"sparsify +1 rewrites", printed)


def test_the_entry_point_is_found():
    project = tomllib.loads(blocks("writing-passes.md", "toml")[0])["project"]
    ((group, entries),) = project["entry-points"].items()
    Path("s-1.dist-info").mkdir()
    Path("s-1.dist-info/METADATA").write_text("Name: s\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {module}" for name, module in entries.items())]
    Path("s-1.dist-info/entry_points.txt").write_text("\n".join(lines))
    assert b"\nsparsify " in subprocess.check_output([sys.executable, "-m", "nnconv", "passes"])


def test_the_reference_has_all_that_passes_use():
    folders = [ROOT / "nnconv/passes" / name for name in ("general", "ncnn")]
    code = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    used = set(re.findall(r"\b(?:ops|graph|build)\.(\w+)", code))
    for names in re.findall(r"^from nnconv(?:\.\w+)? import (\([^)]*|.*)", code, re.M):
        used |= set(re.findall(r"\w+", names))
    for kind in (nnconv.Value, nnconv.Builder, nnconv.Rewriter):
        used |= {name for name in vars(kind) if not name.startswith("_")}
    used |= {name for name in vars(Tensor) if name in re.findall(r"const\.(\w+)", code)}
    manual = "".join(map(page, ["graph.md", "ops.md", "writing-passes.md", "api.md"]))
    assert used - set(re.findall(r"\w+", manual)) == set()
