import pytest

from nnconv import OptionError, PassError, register_pass
from nnconv.passes.manager.registry import parse_passes
from tests.passes.graphs import Sketch, after


def parsed(spec):
    return ",".join(map(str, parse_passes(spec, "prune,fuse-pad,layout")))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("none", ""),
        (" fold , prune,fold", "fold,prune,fold"),
        (["fold", "prune,split"], "fold,prune,split"),
        ("default,fold", "prune,fuse-pad,layout,fold"),
        ("default,-fuse", "prune,layout"),
        ("fuse,-fuse-pad", "fuse-scale,fuse-batchnorm,fuse-activation"),
    ],
)
def test_lists(spec, expected):
    assert parsed(spec) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [("prun", "Did you mean 'prune'"), ("default,-nope", "no pass"), ("fold:a=1", "no option 'a'")],
)
def test_bad_lists(spec, message):
    with pytest.raises(OptionError, match=message):
        parsed(spec)


def test_options_take_the_type_of_their_defaults():
    @register_pass("mine")
    def mine(graph, *, max_size=1, loud=False, name=""):
        pass

    (chosen,) = parse_passes("mine:max-size=3:loud=true:name=7", "")
    assert chosen.options == {"max_size": 3, "loud": True, "name": "7"}
    with pytest.raises(OptionError, match="must be int"):
        parsed("mine:max_size=big")


@pytest.mark.parametrize("name", ["prune", "fuse", "default", "a,b", "-a", ""])
def test_names_that_are_taken_or_unspeakable(name):
    with pytest.raises(PassError):
        register_pass(name)(lambda graph: None)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda graph: 1 / 0, "ZeroDivisionError"),
        (lambda graph: graph.copy(), "returned a new graph"),
        (lambda graph: graph.inputs[0].uses.clear(), "missing from the uses"),
    ],
)
def test_a_faulty_pass_is_named(function, message):
    register_pass("mine")(function)
    build = Sketch()
    with pytest.raises(PassError, match=f"pass 'mine' failed: .*{message}"):
        after(build.finish(build.Relu(build.input(1, 2))), "mine")
