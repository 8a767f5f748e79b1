"""The warehouse's list of exported snapshots, by which `forget`, `rollback` and `prune` find them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from hyperlocal_spark import storage
from hyperlocal_spark.errors import InputError
from hyperlocal_spark.lookup import LATEST, read_manifest, read_part
from hyperlocal_spark.warehouse.reader import Warehouse

REGISTER = "_exports"


@dataclass(frozen=True)
class Snapshot:
    location: str
    day: date

    @property
    def parent(self) -> str:
        return self.location.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def draft(self) -> str:
        return f"{self.parent}/.{self.name}.tmp"

    def may_hold(self, ip_keys: pa.Array) -> bool:
        """True also of one that cannot be read: it may have been moved to a bidder."""
        try:
            manifest = read_manifest(self.location)
            parts = (read_part(self.location, manifest, part) for part in manifest["files"])
            return any(pc.any(pc.is_in(rows["ip_key"], ip_keys)).as_py() for rows in parts)
        except InputError, OSError:
            return True


def register(warehouse: Warehouse, snapshot: Snapshot) -> None:
    storage.write_bytes(_entry(warehouse, snapshot), json.dumps(vars(snapshot), default=str).encode())


def registered(warehouse: Warehouse) -> list[Snapshot]:
    folder = f"{warehouse.uri}/{REGISTER}"
    names = [entry.base_name for entry in storage.list_folder(folder) if entry.extension == "json"]
    entries = [json.loads(storage.read_bytes(f"{folder}/{name}")) for name in names]
    return [Snapshot(entry["location"], date.fromisoformat(entry["day"])) for entry in entries]


def latest_in(out: str) -> Snapshot | None:
    if not storage.is_file(f"{out}/{LATEST}"):
        return None
    pointer = json.loads(storage.read_bytes(f"{out}/{LATEST}"))
    return Snapshot(f"{out}/{pointer['snapshot']}", date.fromisoformat(pointer["day"]))


def delete(warehouse: Warehouse, snapshot: Snapshot) -> None:
    for folder in (snapshot.draft, snapshot.location):
        file_system, path = storage.locate(folder)
        with suppress(FileNotFoundError, NotADirectoryError):
            file_system.delete_dir(path)
    file_system, path = storage.locate(_entry(warehouse, snapshot))
    file_system.delete_file(path)


def prune(warehouse: Warehouse, out: str, first_kept: date) -> list[Snapshot]:
    """Deletes the older snapshots under `out`, but for the one that bidders are using."""
    out = storage.absolute(out)
    latest = latest_in(out)
    old = [each for each in registered(warehouse) if each.parent == out and each.day < first_kept and each != latest]
    for snapshot in old:
        delete(warehouse, snapshot)
    return old


def _entry(warehouse: Warehouse, snapshot: Snapshot) -> str:
    return f"{warehouse.uri}/{REGISTER}/{snapshot.name}.json"
