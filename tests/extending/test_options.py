from enum import Enum
from functools import partial
from pathlib import Path
from typing import Literal

import pytest

import nnconv
from nnconv import OptionError
from nnconv.passes.manager.registry import parse_passes


class Mode(Enum):
    FAST = "fast"
    EXACT = "exact"


def mine(
    graph: "Unknown",  # noqa: F821
    *,
    rank: "int | None" = None,
    share: float = 1,
    file: Path | None = None,
    kind: Literal["a", 2] = "a",
    size: tuple[int, float] = (1, 1.0),
    names: list[str] | None = None,
    mode: Mode = Mode.FAST,
    other: "Unknown" = 0,  # noqa: F821
):
    graph.info.note(f"rank {rank}")


@pytest.fixture(autouse=True)
def passes(own_tables):
    nnconv.register_pass("mine")(mine)
    nnconv.register_pass("needy")(lambda graph, *, rank: None)


def parsed(spec):
    return ",".join(map(str, parse_passes(spec, "prune,fold")))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("rank=3", 3),
        ("rank=None", None),
        ("share=0.5", 0.5),
        ("file=C:\\data\\a.npy", Path("C:\\data\\a.npy")),
        ('file="a,b:c=d"', Path("a,b:c=d")),
        ("file='it''s, \"so\"'", Path('it\'s, "so"')),
        ("kind=2", 2),
        ("size=2/3", (2, 3.0)),
        ("names=a/b", ["a", "b"]),
        ("mode=exact", Mode.EXACT),
        ("other=4", 4),
    ],
)
def test_an_option_follows_its_annotation_and_prints_as_it_parses(text, value):
    chosen, _ = parse_passes(f"mine:{text},prune", "")
    assert repr(chosen.options[text.partition("=")[0]]) == repr(value)
    assert parse_passes(str(chosen), "") == [chosen]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mine:rank=big", r"must be int \| None, not 'big'"),
        ("mine:kind=b", r"must be 'a' \| 2"),
        ("mine:size=1", "written like 1/2/3"),
        ("mine:rank", "must be int"),
        ("needy", r"write needy:rank=\.\.\."),
        ([partial(mine, rank=1.5)], "must be int"),
        ([partial(mine, rang=1)], "no option 'rang'"),
        ([3], "a pass is a name"),
    ],
)
def test_options_that_do_not_fit(spec, message):
    with pytest.raises(OptionError, match=message):
        parsed(spec)


def test_functions_are_passes(source):
    def count_nodes(graph):
        graph.info.note("counted")

    passes = iter(["prune", count_nodes, partial(mine, rank=3)])
    report = nnconv.convert(source, "out.param", passes=passes)
    assert [name for name, _ in report.rewrites] == ["prune", "count-nodes", "mine"]
    assert {"counted", "rank 3"} <= set(report.notes)


def test_groups_hold_options_and_other_groups(command, source):
    nnconv.register_group("inner", "", "mine:share=2", "needy")
    nnconv.register_group("outer", "", "default", "-fold", "inner")
    assert parsed("outer:rank=4") == "prune,mine:rank=4:share=2.0,needy:rank=4"
    assert parsed("outer,-inner") == "prune"
    assert "# after needy" in command(
        source, "out.param", "--passes", "outer:rank=4", "--print-ir-after", "outer"
    )
    assert ":rank=..." in command("passes")
    nnconv.register_group("inner", "", "outer")
    with pytest.raises(OptionError, match="contains itself"):
        parsed("outer")
    nnconv.register_group("inner", "", "prun")
    with pytest.raises(OptionError, match="which the group 'inner' names"):
        parsed("outer")
