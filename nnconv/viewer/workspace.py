"""The edits, their history and the settings for export. The page only shows what is here."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from nnconv import api, formats
from nnconv.edit.apply import edited_with_types
from nnconv.edit.script import Edit
from nnconv.edit.source_types import Types, known_types
from nnconv.errors import EditError, NnconvError
from nnconv.ir import Graph

Edits = tuple[Edit, ...]


class Draft(NamedTuple):
    """One entry of the history."""

    edits: Edits = ()
    version: int = 0
    """Drafts with the same version have the same `edits`."""
    staged: Edits = ()
    """They follow `edits`, and wait for one that makes the model valid again."""
    fault: str = ""
    """Why they wait."""


class Settings(NamedTuple):
    target: str
    passes: str = ""
    fp16: bool = False
    preview: bool = False


class Snapshot(NamedTuple):
    """It never changes, so slow work can read it while edits go on."""

    revision: int
    history: tuple[Draft, ...]
    position: int
    settings: Settings
    edited: Graph
    types: Types
    shown: Graph
    """`edited`, or in a preview what the passes make of it."""
    preview_fault: str = ""
    """Why this change turned the preview off."""

    @property
    def draft(self) -> Draft:
        return self.history[self.position]

    @property
    def passes(self) -> str:
        return self.settings.passes or "none"

    @property
    def export_key(self) -> str:
        """Snapshots with the same key export the same file."""
        return f"{self.draft.version} {self.settings.target} {self.settings.fp16} {self.passes}"


class Workspace:
    """A change that raises leaves `now` as it was."""

    def __init__(self, source: Graph) -> None:
        self._source, self._source_types = source, known_types(source)
        self._latest: tuple[Edits, tuple[Graph, Types]] = (), (source, self._source_types)
        self._versions = count(1)
        targets, own = [format.name for format in formats.targets()], source.info.source_format
        settings = Settings(own if own in targets else targets[0])
        self.now = Snapshot(0, (Draft(),), 0, settings, source, self._source_types, source)

    def apply(self, edits: Sequence[Edit]) -> None:
        """Together with the staged ones."""
        draft = self.now.draft
        self._push(Draft((*draft.edits, *draft.staged, *edits), next(self._versions)))

    def stage(self, edits: Sequence[Edit]) -> None:
        """As many as leave the model valid apply, and the rest wait."""
        draft = self.now.draft
        every = (*draft.edits, *draft.staged, *edits)
        fault = self._fault(every)
        ends = range(len(every), len(every) - len(edits), -1)
        if end := next((end for end in ends if not self._fault(every[:end])), 0):
            draft = Draft(every[:end], next(self._versions))
        self._push(draft._replace(staged=every[len(draft.edits) :], fault=fault))

    def discard_staged(self) -> None:
        self._push(self.now.draft._replace(staged=(), fault=""))

    def reset(self) -> None:
        """Take back every edit but the staged ones."""
        staged = self.now.draft.staged
        try:
            fault = self._fault(staged)
        except EditError:
            raise EditError("the staged edits build on the others; discard them first") from None
        self._push(Draft(staged=staged, fault=fault))

    def travel(self, steps: int) -> None:
        now = self.now
        position = min(max(now.position + steps, 0), len(now.history) - 1)
        self._show(now.history, position, now.settings)

    def configure(self, settings: Settings) -> None:
        if settings.preview and not settings.passes:  # so that the export runs what is shown
            settings = settings._replace(passes="default")
        api.pipeline_steps(settings.target, settings.passes or "none")
        self._show(self.now.history, self.now.position, settings)

    def _push(self, draft: Draft) -> None:
        now = self.now
        self._show((*now.history[: now.position + 1], draft), now.position + 1, now.settings)

    def _show(self, history: tuple[Draft, ...], position: int, settings: Settings) -> None:
        edited, types = self._edited(history[position].edits)
        shown, fault = edited, ""
        if settings.preview:
            try:
                shown = api.optimize(edited, settings.passes, settings.target)
            except NnconvError as error:
                settings, fault = settings._replace(preview=False), error.args[0]
        revision = self.now.revision + 1
        self.now = Snapshot(revision, history, position, settings, edited, types, shown, fault)

    def _edited(self, edits: Edits) -> tuple[Graph, Types]:
        if not edits:
            return self._source, self._source_types
        if edits is not self._latest[0]:  # by value, 255 and 255.0 would be the same edit
            self._latest = edits, edited_with_types(self._source, edits, self._source_types)
        return self._latest[1]

    def _fault(self, edits: Edits) -> str:
        """Why the model would be invalid. An edit that no later one could mend raises."""
        try:
            self._edited(edits)
        except EditError as error:
            if not error.is_whole:
                raise
            return error.args[0]
        return ""
