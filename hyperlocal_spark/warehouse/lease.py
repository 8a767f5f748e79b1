"""One writer at a time, on any store that lists what was just written.

A writer puts a lease file into `_lock` and then looks for others. Of two that do so at once, at least one sees the
other, so they cannot both go on. A heartbeat keeps the lease fresh.
"""

import hashlib
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pyarrow.fs import FileInfo

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.progress import log

HEARTBEAT_S = 5.0
EXPIRY_S = 60.0
ATTEMPTS = 4  # Two writers that start together both step back; one of them should then win.


class Lease:
    def __init__(self, warehouse: str) -> None:
        self._warehouse = warehouse
        self._folder = f"{warehouse}/_lock"
        self._files, self._path = storage.locate(f"{self._folder}/{_host()}-{os.getpid()}-{uuid.uuid4().hex}.lease")

    @contextmanager
    def held(self) -> Iterator[None]:
        new_folders = self._missing_local_folders()
        stop = threading.Event()
        heart = threading.Thread(target=self._beat, args=(stop,), daemon=True)
        try:
            self._acquire()
            heart.start()
            yield
        finally:
            stop.set()
            if heart.is_alive():
                heart.join()
            self._remove(self._path)
            for folder in new_folders:
                with suppress(OSError):  # It is in use.
                    folder.rmdir()

    def verify(self) -> None:
        """To be called before anything that cannot be undone."""
        if not self._files.get_file_info(self._path).is_file:
            raise RuntimeError(f"This writer stalled, and another has taken over {self._warehouse}. Run it again.")

    def _acquire(self) -> None:
        for _ in range(ATTEMPTS):
            try:
                self._renew()
            except OSError as error:
                raise InputError(f"Cannot write to {self._warehouse}: {error}. Check --warehouse.") from None
            leases = [entry for entry in storage.list_folder(self._folder) if entry.extension == "lease"]
            rival = next((lease for lease in leases if lease.path != self._path and self._is_alive(lease)), None)
            if rival is None and self._files.get_file_info(self._path).is_file:
                for lease in leases:
                    if lease.path != self._path:
                        self._remove(lease.path)
                return
            self._remove(self._path)
            time.sleep(random.uniform(0, 0.1))
        raise InputError(f"Another writer is at work on {self._warehouse}. Wait until it has finished.")

    def _is_alive(self, lease: FileInfo) -> bool:
        host, pid, _ = lease.base_name.split("-")
        if host == _host() and not _is_running(int(pid)):
            return False
        if host == _host() and self._age_s(lease) < EXPIRY_S:
            return True
        # Only its next heartbeat, or the lack of one, tells whether a writer on another host lives.
        if self._age_s(lease) < EXPIRY_S:
            log.info("Waiting up to %d s to learn whether the last writer is still at work ...", EXPIRY_S)
        while self._age_s(lease) < EXPIRY_S:
            time.sleep(HEARTBEAT_S / 5)
            latest = self._files.get_file_info(lease.path)
            if not latest.is_file or latest.mtime_ns != lease.mtime_ns:
                return latest.is_file
        return False

    def _age_s(self, lease: FileInfo) -> float:
        """By the store's clock, since the hosts' clocks may differ."""
        self._renew()
        return (self._files.get_file_info(self._path).mtime_ns - lease.mtime_ns) / 1e9

    def _beat(self, stop: threading.Event) -> None:
        while not stop.wait(HEARTBEAT_S):
            with suppress(OSError):  # A few may be missed.
                if not self._files.get_file_info(self._path).is_file:
                    return
                self._renew()

    def _renew(self) -> None:
        if storage.has_folders(self._files):
            self._files.create_dir(self._path.rpartition("/")[0])
        self._files.open_output_stream(self._path).close()

    def _remove(self, path: str) -> None:
        with suppress(OSError):  # Already gone, or it will expire.
            self._files.delete_file(path)

    def _missing_local_folders(self) -> list[Path]:
        """Those to take away again, so that a refused run leaves nothing behind."""
        if self._files.type_name != "local":
            return []
        return [folder for folder in Path(self._path).parents if not os.path.exists(folder)]


def _host() -> str:
    """The same for processes that share their process ids, which containers on one machine do not."""
    namespace = Path("/proc/self/ns/pid")
    place = (socket.gethostname(), namespace.stat().st_ino if namespace.exists() else 0)
    return hashlib.sha256(repr(place).encode()).hexdigest()[:12]


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
