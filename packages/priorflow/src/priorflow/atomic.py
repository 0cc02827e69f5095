"""Writing a file so that a failure leaves the old one, or none, and never half of the new one."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path with the same suffix, which replaces `path` if the block succeeds.

    A file that is replaced keeps its permissions. An `OSError` in writing names `path`.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist")
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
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


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    # Windows has no owners, some disks have no modes, and only root may give a file away.
    for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, owner, old.st_gid)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
