"""Output files appear whole and together, or not at all."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from stat import S_ISREG
from types import TracebackType

from nnconv.errors import OutputError
from nnconv.formats.backend.locking import folder_locked


def check_writable(path: Path) -> None:
    """Raise now what writing `path` would raise after long work."""
    try:
        StagedFiles().stage(path).unlink()
    except OSError as failure:
        raise _unwritable(path, failure) from failure


def _unwritable(path: Path | None, failure: OSError) -> OutputError:
    return OutputError(f"cannot write {str(path)!r}: {failure.strerror or failure}")


def _temporary_name(final: Path) -> Path:
    return final.with_name(f".nnconv-{os.urandom(6).hex()}.tmp")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _beside(main: Path, companion: Path) -> Path:
    """Where a companion goes, so that no symbolic link leaves a new file beside an old one."""
    real_main, real_companion = _real(main), _real(companion)
    goes_by_stem = companion.stem == main.stem  # or else the main file holds its name
    if main.is_symlink():
        name = real_main.stem + companion.suffix if goes_by_stem else companion.name
        linked = real_main.with_name(name)
        if not os.path.lexists(companion):
            return linked
        if linked.exists() and _real(linked) != real_companion:
            raise _would_part(main, real_main, linked)
    if companion.is_symlink():
        owner = real_companion.with_suffix(main.suffix if goes_by_stem else "")
        if owner.exists() and _real(owner) not in (real_main, real_companion):
            raise _would_part(companion, real_companion, owner)
    return companion


def _would_part(link: Path, real: Path, partner: Path) -> OutputError:
    return OutputError(
        f"cannot write {str(link)!r}: it is a link to {str(real)!r}, which would no longer match "
        f"{partner.name!r} beside it; link both files of the pair or neither"
    )


class StagedFiles:
    """Hands out temporary paths, and moves them into place if the `with` block succeeds."""

    def __init__(self, protected: Collection[Path] = ()) -> None:
        self._has_companions = False
        self._protected = protected
        self._staged: dict[Path, Path] = {}
        self._discarded: list[Path] = []
        self._latest: Path | None = None
        self.paths: list[Path] = []

    def stage(self, path: Path, companion: bool = False) -> Path:
        """Where to write `path`. A `companion` holds data for the file that was staged first."""
        self._has_companions |= companion
        if companion:
            path = _beside(self.paths[0], path)
        self._latest = path
        final = _real(path)
        if final.is_symlink():
            raise OutputError(f"cannot write {str(path)!r}: its symbolic links form a loop")
        if final in self._staged:
            raise OutputError(f"{str(path)!r} would be written twice")
        old = _status(final)  # asked once, since another conversion may be replacing it
        if old is not None:
            if not S_ISREG(old.st_mode):
                raise OutputError(f"cannot write {str(path)!r}: it is not a regular file")
            if any(os.path.samestat(old, own) for own in map(_status, self._protected) if own):
                raise OutputError(f"writing {str(path)!r} would destroy the source model")
            if not os.access(final, os.W_OK) and _status(final) == old:
                raise OutputError(f"cannot write {str(path)!r}: it is read-only")
        if not final.parent.is_dir():
            raise OutputError(f"cannot write {str(path)!r}: its folder does not exist")
        temporary = self._staged[final] = _temporary_name(final)
        temporary.touch(exist_ok=False)
        if old is not None:
            temporary.chmod(old.st_mode)
        self.paths.append(path)
        return temporary

    def resume(self, path: Path) -> Path:
        """Where to write a path that was staged earlier."""
        self._latest = path
        return self._staged[_real(path)]

    def __enter__(self) -> StagedFiles:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None and self._has_companions:
                with folder_locked(next(iter(self._staged)).parent):
                    self._commit()
            elif error is None:
                self._commit()
            elif isinstance(error, OSError):
                raise error
        except OSError as failure:
            raise _unwritable(self._latest, failure) from failure
        finally:
            for temporary in (*self._staged.values(), *self._discarded):
                temporary.unlink(missing_ok=True)

    def _commit(self) -> None:
        # The main file leaves first and arrives last, so that even after a kill it never sits
        # beside a companion from another run. Any other failure puts the old files back.
        leaving = list(self._staged)[0 if self._has_companions else 1 :]
        old = {final: _temporary_name(final) for final in leaving if final.exists()}
        moves = [*old.items(), *[(new, final) for final, new in reversed(self._staged.items())]]
        try:
            for origin, destination in moves:
                origin.replace(destination)
        finally:
            if not moves or not moves[-1][0].exists():
                self._discarded += old.values()
            else:
                for origin, destination in reversed(moves):
                    if destination.exists() and not origin.exists():
                        destination.replace(origin)
