"""The one family of exceptions. Each message is complete and meant for the user."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class NnconvError(Exception):
    """Base of everything that nnconv raises on purpose."""

    path: str | None = None
    """The model file concerned, filled in by the API as the error leaves it."""

    def __str__(self) -> str:
        message = super().__str__()
        message = f"{self.path}: {message}" if self.path else message
        return "\n".join(map(printable, message.split("\n")))


class ModelError(NnconvError):
    """The source cannot be read, or contradicts itself."""


class OptionError(NnconvError):
    """An option names something that does not exist or does not fit the model."""


class PassError(NnconvError):
    """A pass, rule or plug-in raised, or left an invalid graph."""

    place = ""
    """The file and line of the plug-in that was at fault, if one was."""

    def traceback(self) -> str:
        """Of what the pass or plug-in itself raised."""
        from traceback import format_exception

        error: BaseException = self
        while isinstance(error, PassError) and error.__cause__:
            error = error.__cause__
        return "".join(format_exception(error))


class EditError(NnconvError):
    """An edit names what does not exist, or a group of edits would leave an invalid model."""

    def __init__(self, message: str, is_whole: bool = False) -> None:
        super().__init__(message)
        self.is_whole = is_whole
        """Whether each edit was sound, so that further edits could mend the result."""


class OutputError(NnconvError):
    """The target cannot be written."""


class RunError(NnconvError):
    """A runtime cannot load or run a model, or crashes or hangs on it."""


class MismatchError(NnconvError):
    """A converted model does not compute what its source does."""


class Problem(NamedTuple):
    """Why one source layer cannot be converted."""

    layer: str
    kind: str
    reason: str

    def __str__(self) -> str:
        return printable(f"layer {self.layer!r} ({self.kind}): {self.reason}")


class UnsupportedError(NnconvError):
    """The model cannot be converted exactly.

    A rule raises it with just the reason; the pipeline raises one that lists every layer.
    """

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)


@contextmanager
def about(path: str) -> Iterator[None]:
    """Make errors name a model's file, unless they already name one."""
    try:
        yield
    except OutputError:
        raise
    except NnconvError as error:
        error.path = error.path or path
        raise


@contextmanager
def within(subject: str) -> Iterator[None]:
    """Make errors name the part of a model that they are about, such as "layer 'dense'"."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        error.args = (f"{subject}: {error.args[0]}",)
        raise


def printable(text: str) -> str:
    """With escapes for control characters, which a model's names may hold."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is close."""
    import difflib

    known = list(known)
    in_other_case = [own for own in known if own != name and own.lower() == name.lower()]
    close = in_other_case or difflib.get_close_matches(name, known)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
