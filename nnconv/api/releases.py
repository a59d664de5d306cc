"""Chooses the release of the runtime that a model is written for."""

from __future__ import annotations

import re

from nnconv.errors import OptionError
from nnconv.ir import Target


def at_release(target: Target, release: int | str | None) -> Target:
    """`release` is a date such as 20260113, or "latest" for the newest that the target knows."""
    if release is None:
        return target
    if not target.releases:
        raise OptionError(f"--ncnn-release does not apply to the target {target.name}")
    if release == "latest":
        return target._replace(release=target.releases[-1])
    if not re.fullmatch(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", str(release)):
        raise OptionError(
            f"--ncnn-release takes a date such as {target.releases[-1]}, or latest, not {release!r}"
        )
    if int(release) < target.releases[0]:
        raise OptionError(f"nnconv writes for {target.name} {target.releases[0]} and later")
    return target._replace(release=int(release))
