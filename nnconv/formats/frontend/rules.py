"""The table of rules that each source format fills. It knows no core op, so readers may use it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from inspect import unwrap
from typing import Any, ClassVar, TypeVar

from nnconv.errors import ModelError, UnsupportedError
from nnconv.installed import look_up

Function = TypeVar("Function", bound=Callable[..., Any])

MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a rule raises when a file gives it an option of the wrong kind or length."""


def in_plain_words(error: Exception) -> str:
    """What one of those says about the file. Python's own words describe the rule's code."""
    if isinstance(error, KeyError):
        return f"{error} is missing or unknown"
    if isinstance(error, IndexError):
        return "a list or shape is too short, or an axis is out of range"
    if isinstance(error, ArithmeticError):
        return "a size or step is zero or too large"
    if "positional argument" in str(error):
        return "the number of inputs is wrong"
    return "a value has the wrong type or size"


@contextmanager
def plain_errors(complaint: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise ModelError(f"{complaint}: {in_plain_words(error)}") from error


@dataclass
class LiftRule:
    """`function(layer, build, *inputs, **options)` gives a layer's result, or a list of them.

    Its keyword-only parameters are the options that it reads. Any other option refuses the layer,
    since ignored options are how converters go silently wrong.
    """

    function: Callable[..., Any]
    ignores: Container[str] = ()
    """Options that mean nothing at inference."""
    choices: Mapping[str, Container[Any]] = field(default_factory=dict)
    """The only values that it can convert, for some of the options that it reads."""
    reads_all: bool = False
    """Whether it is given every option, and answers for them itself."""
    folds: bool = False
    """Whether its builder computes constants and sizes at once."""
    is_plugin: bool = False

    option_word: ClassVar[str] = "option"

    @cached_property
    def options(self) -> tuple[str, ...]:
        code = unwrap(self.function).__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments."""
        return {key: item for key, item in given.items() if self.reads_all or key in self.options}

    def has_no_effect(self, option: str) -> bool:
        return option in self.ignores

    def fault(self, option: str, value: Any) -> str | None:
        """Why this option refuses a layer, if it does."""
        if option in self.choices and value not in self.choices[option]:
            return f"{option}={value!r} is not supported"
        if option in self.options or self.has_no_effect(option):
            return None
        return f"its {self.option_word} {option!r} is unknown"

    def check(self, given: Mapping[str, Any]) -> None:
        """This needs no types, so it also runs on layers that follow an unsupported one."""
        if self.reads_all:
            return
        if faults := [fault for pair in given.items() if (fault := self.fault(*pair))]:
            raise UnsupportedError("; ".join(faults))


AnyRule = TypeVar("AnyRule", bound=LiftRule)


class RuleTable(dict[str, AnyRule]):
    """A format's rules, by the kind of layer."""

    def __init__(self, rule_class: type[AnyRule], takes_plugins: bool = False) -> None:
        self.rule_class = rule_class
        self.takes_plugins = takes_plugins
        self.load_rare_rules: Callable[[], object] = lambda: None
        """Imports the rules that most models have no use for."""

    def rule(self, *kinds: str, **fields: Any) -> Callable[[Function], Function]:
        """Declare a function as the rule for some kinds of layer, with the fields of its class."""

        def register(function: Function) -> Function:
            self.update(dict.fromkeys(kinds, self.rule_class(function, **fields)))
            return function

        return register

    def find(self, kind: str) -> AnyRule | None:
        if kind not in self:
            self.load_rare_rules()
        return look_up(self, kind) if self.takes_plugins else self.get(kind)
