"""Answers a bidder's "where is this IP?" from an exported snapshot, in microseconds and with no Spark."""

import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.lookup.files import MMDB, read_checked, read_latest, read_manifest, read_part, reading_export
from hyperlocal_spark.lookup.index import Index, open_index, write_index
from hyperlocal_spark.lookup.keyer import keyer_for
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.progress import log

__all__ = ["Answer", "Lookup"]

_EPOCH = date(1970, 1, 1).toordinal()
_LEVELS = {12: "block_group", 11: "tract", 5: "county"}


class Answer(NamedTuple):
    level: str
    area_id: str
    geoid: str | None  # The area, if it is a block group.
    confidence: float | None
    radius_m: float | None
    source: str


class Lookup:
    """A snapshot mapped into memory. Threads may share it, and processes share its pages.

    `snapshot` is a snapshot's folder, or the folder of exports, whose `latest.json` names one. Rows expire by the
    clock, or as of `today` if that is given. `salt` is that of the upstream hash, if the logs had one.
    Raises InputError, and nothing else, for a snapshot that is missing, damaged or made with another secret.
    """

    def __init__(
        self, snapshot: str | Path, secret: str | bytes, *, salt: bytes = b"", today: date | None = None
    ) -> None:
        folder = storage.absolute(snapshot)
        self._today = today.toordinal() - _EPOCH if today else None
        secret = secret.encode() if isinstance(secret, str) else secret
        with reading_export(folder):
            self._load(f"{folder}/{name}" if (name := read_latest(folder)) else folder, secret, salt)

    def _load(self, folder: str, secret: bytes, salt: bytes) -> None:
        self.manifest = manifest = read_manifest(folder)
        if manifest["format"] == MMDB:
            raise InputError(f"{folder} is a MaxMind database. Open it with one of their readers, or export Parquet.")
        self._keyer = keyer_for(manifest, secret, salt)
        if date.fromisoformat(manifest["expires"]).toordinal() - _EPOCH <= self._day_number():
            log.warning("Every row of %s has expired, so it answers nothing.", folder)

        with ThreadPoolExecutor() as threads:  # Checksums are most of the work.
            parts = list(threads.map(partial(_open_part, folder, manifest), manifest["files"]))
        self._parts = [part for part in parts if part.ip_key]
        self._last_keys = [part.ip_key[-1] for part in self._parts]
        is_in_order = all(part.ip_key[-1] < following.ip_key[0] for part, following in pairwise(self._parts))
        if len(self) != manifest["rows"] or not is_in_order:
            raise ValueError("its files are not the rows that the manifest counts, in order")
        areas = manifest.get("areas", {})
        self._areas = pa.ipc.open_file(read_checked(folder, areas)).read_all() if _is_there(folder, areas) else None

    def __len__(self) -> int:
        return sum(len(part.ip_key) for part in self._parts)

    def get(self, ip: str) -> Answer | None:
        """The area of an address, else of its /24 or /48. It also takes a network, or an upstream hash."""
        for name in self._keyer.names(ip):
            key = self._keyer.key(name)
            if (number := bisect_left(self._last_keys, key)) < len(self._parts):
                part = self._parts[number]
                row = bisect_left(part.ip_key, key)
                if part.ip_key[row] == key and part.expires[row] > self._day_number():
                    return _answer(part, row)
        return None

    def attributes(self, area_id: str) -> dict[str, Any]:
        """The `lat` and `lon` of an area's centre, and the attributes that were exported with it."""
        if self._areas is None:
            return {}
        ids = self._areas["area_id"]
        row = bisect_left(ids, area_id, key=pa.StringScalar.as_py)
        found = self._areas.slice(row, 1).to_pylist()
        return found[0] if found and found[0].pop("area_id") == area_id else {}

    def _day_number(self) -> int:
        return int(time.time()) // 86_400 if self._today is None else self._today


def _answer(part: Index, row: int) -> Answer | None:
    if not (digits := part.digits[row]):
        return None
    area, confidence, radius_m = str(part.area[row]).zfill(digits), part.confidence[row], part.radius_m[row]
    return Answer(
        _LEVELS[digits],
        area,
        area if _LEVELS[digits] == "block_group" else None,
        confidence if confidence == confidence else None,  # A null is NaN.
        radius_m if radius_m == radius_m else None,
        part.sources[part.source[row]],
    )


def _open_part(folder: str, manifest: dict[str, Any], part: dict[str, Any]) -> Index:
    """A copy of just the `files` of a snapshot has no index, and nor has a snapshot of 0.1.0."""
    if not part["name"].endswith(manifest["format"]):
        raise ValueError("its files are not of the manifest's format")
    if not _is_there(folder, part.get("index", {})):
        return open_index(write_index(read_part(folder, manifest, part)))
    read_checked(folder, part)  # Other readers of the same copy rely on it.
    return open_index(read_checked(folder, part["index"]))


def _is_there(folder: str, entry: dict[str, Any]) -> bool:
    return bool(entry) and storage.is_file(f"{folder}/{entry['name']}")
