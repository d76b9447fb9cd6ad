"""Atomic writes."""

import errno
import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


def replacing(path: str | os.PathLike[str]) -> AbstractContextManager[BinaryIO]:
    """A binary file that takes the place of `path` only if the block finishes.

    It keeps the permissions and group of the file that it replaces. A device, a pipe or an open
    descriptor such as /dev/stdout cannot be replaced, and is written to.
    """
    if os.path.exists(path):
        if (descriptor := _descriptor(Path(path))) is not None:
            return io.BufferedWriter(_Stream(descriptor, "w", closefd=False))
        if not os.path.isfile(path):
            return open(path, "wb")
    return _drafting(path)


class _Stream(io.FileIO):
    """A descriptor that may be appending, so that a writer cannot go back to fill in a header."""

    def seekable(self) -> bool:
        return False


def _descriptor(path: Path) -> int | None:
    """The open descriptor that an existing path leads to, if it does."""
    if path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _descriptor(path.parent / path.readlink()) if path.is_symlink() else None


@contextmanager
def _drafting(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    exists = target.exists()
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if exists else 0o666)) as file:
            if exists:
                _inherit_access(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _inherit_access(target: Path, draft: Path) -> None:
    """Give the draft the target's group, permissions and access list, or refuse to replace it."""

    def refusal(cause: str) -> PermissionError:
        return PermissionError(errno.EACCES, f"{cause}, or choose another name", str(draft))

    old = target.stat()
    if not (old.st_mode & 0o222 and os.access(target, os.W_OK)):  # root passes the second test
        raise refusal("The file is read-only. Make it writable")
    if sys.platform != "win32":
        if draft.stat().st_gid != old.st_gid:
            try:
                os.chown(draft, -1, old.st_gid)
            except OSError:
                raise refusal(
                    "The file belongs to a group that you are not in. Remove it"
                ) from None
        with suppress(OSError):  # only root can keep another user as the owner
            os.chown(draft, old.st_uid, -1)
    shutil.copystat(target, draft)
    os.utime(draft)
