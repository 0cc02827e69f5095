"""Writing a file so that a failure leaves the old one, or none, and never half of the new one."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".priorflow-"
_NO_LOCK = (OSError, NotImplementedError)  # another process has it, or the disk has no locks


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path with the same suffix, which replaces `path` if the block succeeds.

    A file that is replaced keeps its permissions. An `OSError` in writing names `path`. What a
    killed writer left in the folder is removed.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist")
    _remove_abandoned(target.parent)
    with _claimed_stem(target.parent) as stem:
        temporary = target.with_name(f"{stem}-new{target.suffix}")
        try:
            old = target.stat() if target.exists() else None
            if old:
                temporary.touch(0o600)  # the old file may be private
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if old:
                _copy_permissions(old, temporary)
            temporary.replace(target)
        except OSError as error:
            if error.filename and Path(str(error.filename)) != temporary:
                raise
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise OSError(error.errno, cause, os.fspath(path)) from error
        finally:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def _claimed_stem(folder: Path) -> Iterator[str]:
    """The start of a hidden name, with a lock that the system releases if this process dies."""
    lock = folder / f"{_PREFIX}{uuid.uuid4().hex}.lock"
    try:
        with ExitStack() as holding:
            with suppress(*_NO_LOCK):
                holding.enter_context(FileLock(lock, timeout=1))
            yield lock.stem
    finally:
        with suppress(OSError):
            lock.unlink()


def _remove_abandoned(folder: Path) -> None:
    for lock in folder.glob(f"{_PREFIX}{'[0-9a-f]' * 32}.lock"):
        with suppress(*_NO_LOCK):
            with FileLock(lock, timeout=0):
                for leftover in folder.glob(f"{lock.stem}-new*"):
                    leftover.unlink()
            lock.unlink()


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    # Windows has no owners, some disks have no modes, and only root may give a file away.
    for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, owner, old.st_gid)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
