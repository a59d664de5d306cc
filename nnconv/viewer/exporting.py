"""Converts the edited model as the settings say, to download it or to verify it."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from nnconv import api, formats
from nnconv.viewer.workspace import Snapshot

if TYPE_CHECKING:
    from nnconv.verification import Verification
    from nnconv.verification.differences import Difference


@contextmanager
def _converted(now: Snapshot) -> Iterator[tuple[Path, api.Report]]:
    suffix = formats.target_format(now.settings.target).suffixes[0]
    with TemporaryDirectory() as scratch:
        path = Path(scratch, f"{Path(now.edited.info.path).stem}-edited{suffix}")
        yield path, api.convert(now.edited, path, passes=now.passes, fp16=now.settings.fp16)


@contextmanager
def exported(now: Snapshot) -> Iterator[tuple[Path, dict[str, Any]]]:
    """One file as it is or several as a zip, and what the command would say about it."""
    with _converted(now) as (path, report):
        if len(report.files) > 1:
            path = path.with_suffix(".zip")
            with zipfile.ZipFile(path, "w") as archive:
                for part in report.files:
                    archive.write(part, Path(part).name)
        ports = list(report.port_lines(verbose=True))
        yield path, {"name": path.name, "notes": report.notes, "ports": ports}


def verified(now: Snapshot, options: Mapping[str, Any]) -> dict[str, Any]:
    """The export against the edited model. `options` are those of `verify`."""
    from nnconv.verification import verify

    with _converted(now) as (path, _):
        result = verify(now.edited, path, per_layer=True, passes=now.passes, **options)
    phone = result.on_phone
    compared = phone if phone and not phone.matches and phone.layers else result
    # A layer whose own output is gone shares the error of the next tensor that was compared.
    errors = {name: _error(check.difference) for check in compared.layers for name in check.covers}
    errors |= {check.layer: _error(check.difference) for check in compared.layers}
    lines = [f"Run in {result.runtime}, against {result.reference}.", *_output_lines(result, "")]
    return {
        "matches": result.matches,
        "tolerance": compared.tolerance,
        "lines": lines + (_output_lines(phone, " on a simulated phone") if phone else []),
        "notes": result.notes,
        "layers": list(errors.items()),
        "first": compared.first_divergence.layer if compared.first_divergence else None,
    }


def _error(difference: Difference) -> float | None:
    """None stands for infinity, which JSON lacks."""
    return float(difference.error) if isfinite(difference.error) else None


def _output_lines(result: Verification, place: str) -> list[str]:
    return [
        f"Output {name!r}{place}: "
        + (found.fault or f"error {found.error:.1e}, of {result.tolerance:g} allowed")
        for name, found, *_ in result.outputs
    ]
