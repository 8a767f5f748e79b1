"""Scratch folders that only the user can open. Spark's hold exact fixes, so a killed run's must not stay."""

import atexit
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hyperlocal_spark.errors import InputError

PREFIX = "hyperlocal-scratch-"
LOCK = ".lock"  # Held while its folder is in use. The kernel frees it however the process ends.

_until_exit = ExitStack()
atexit.register(_until_exit.close)


@contextmanager
def scratch_folder(parent: str | Path | None = None) -> Iterator[Path]:
    """A new folder in `parent`, or in the temporary one, from which it first clears those of dead processes."""
    parent = Path(parent or tempfile.gettempdir()).absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent)
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    except OSError as error:
        raise InputError(f"Cannot keep scratch files in {parent}: {error.strerror}. Choose another folder.") from None
    with open(folder / f"{LOCK}.new", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(lock.name, folder / LOCK)  # Only now, or another process could find it free.
        try:
            yield folder
        finally:
            _remove(folder)


def private_local_dirs(parents: str | None) -> str:
    """For `spark.local.dir`: a scratch folder in each of its comma-separated folders, until this process ends."""
    return ",".join(str(_until_exit.enter_context(scratch_folder(each.strip()))) for each in (parents or "").split(","))


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # It is in use, or another process has just removed it.
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                with open(folder / LOCK, "r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    """The lock goes last, so that whatever is left can be found again."""
    with suppress(OSError):
        for entry in set(folder.iterdir()) - {folder / LOCK}:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        shutil.rmtree(folder)
