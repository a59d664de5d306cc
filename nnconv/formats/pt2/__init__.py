"""What `torch.export.save` writes, read without PyTorch and without unpickling anything."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.frontend.signatures import names_in_zip
from nnconv.formats.interface import Format, lazy

HOW_TO_EXPORT = (
    "save it as a .pt2 file with PyTorch 2.9 or later:\n"
    "  program = torch.export.export(model.eval(), (example_input,))\n"
    '  torch.export.save(program, "model.pt2")'
)
PICKLED = (
    "this .pt2 file keeps its weights in a pickle, as PyTorch did before 2.9, and a pickle is "
    f"never opened since it can run code; take the model that it was made from, and {HOW_TO_EXPORT}"
)


def _detect(path: Path, head: bytes) -> bool:
    members = names_in_zip(path, head)
    if "serialized_exported_program.json" in members:
        raise ModelError(PICKLED)
    return "archive_format" in members


def _supported() -> dict[str, list[str]]:
    from nnconv.formats.pt2.lift import rules  # noqa: F401
    from nnconv.formats.pt2.lift.registry import OP_RULES

    return {"ops, also in place": list(OP_RULES)}


FORMAT = Format(
    "pt2",
    "PyTorch",
    suffixes=[".pt2"],
    detect=_detect,
    read=lazy("nnconv.formats.pt2.file.reader.read"),
    lift=lazy("nnconv.formats.pt2.lift.lifting.lift"),
    supported=_supported,
    editor=lazy("nnconv.formats.pt2.editing.TorchEditor"),
)
