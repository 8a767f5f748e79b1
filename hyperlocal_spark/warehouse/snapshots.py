"""The warehouse's list of exported snapshots, by which `forget`, `rollback` and `prune` find them."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.lookup.files import LATEST, MMDB, read_latest, read_manifest, read_part, reading_export
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.settings.destinations import fill_date
from hyperlocal_spark.warehouse.reader import Reader

REGISTER = "_exports"
# The day, and the time of the export to the microsecond: a name in the register is this warehouse's and no other's.
NAME = re.compile(r"\d{4}-\d\d-\d\d_\d{8}T\d{6}\.\d{6}Z")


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
        """True also of one that has no keys, and of one that cannot be read: it may have been moved to a bidder."""
        with suppress(InputError), reading_export(self.location):
            manifest = read_manifest(self.location)
            if manifest["format"] == MMDB:
                return True
            parts = (read_part(self.location, manifest, part) for part in manifest["files"])
            return any(pc.any(pc.is_in(rows["ip_key"], ip_keys)).as_py() for rows in parts)
        return True


def register(warehouse: Reader, snapshot: Snapshot) -> None:
    storage.write_bytes(_entry(warehouse, snapshot), json.dumps(vars(snapshot), default=str).encode())


def registered(warehouse: Reader) -> list[Snapshot]:
    """Oldest day first."""
    folder = f"{warehouse.uri}/{REGISTER}"
    names = [entry.base_name for entry in storage.list_folder(folder) if entry.extension == "json"]
    entries = [json.loads(storage.read_bytes(f"{folder}/{name}")) for name in names]
    return [Snapshot(entry["location"], date.fromisoformat(entry["day"])) for entry in entries]


def kept_in(warehouse: Reader, exports: str) -> list[Snapshot]:
    """The warehouse's snapshots in a folder of exports, which may hold `{date}`, and may have been moved."""
    known = registered(warehouse)
    here = [Snapshot(f"{fill_date(exports, each.day)}/{each.name}", each.day) for each in known]
    return [each for each in here if each in known or storage.list_folder(each.location)]


def latest_in(out: str) -> Snapshot | None:
    """None also if latest.json is damaged, which the next export mends."""
    with suppress(InputError), reading_export(out):
        if (name := read_latest(out)) and NAME.fullmatch(name):
            return Snapshot(f"{out}/{name}", date.fromisoformat(name.partition("_")[0]))
    return None


def require_own(warehouse: Reader, out: str, key_fingerprint: str) -> None:
    """Refuses a folder whose bidders another warehouse or secret serves."""
    if storage.is_file(out):
        raise InputError(f"{out} is a file. Check --out.")
    try:
        present = [entry.base_name for entry in storage.list_folder(out)]
    except OSError as error:
        raise InputError(f"Cannot read {out}: {error.strerror}. Check --out.") from None
    serving = [latest.name] if (latest := latest_in(out)) else list(filter(NAME.fullmatch, present))
    remedy = "Export to a new folder, and point the bidders there."
    if any(_fingerprint(f"{out}/{name}") not in (key_fingerprint, None) for name in serving):
        raise InputError(f"The exports in {out} were made with another secret, which their bidders use. {remedy}")
    if set(serving) - {each.name for each in registered(warehouse)}:
        raise InputError(f"The exports in {out} are another warehouse's. Check --warehouse. {remedy}")
    if LATEST in present and not serving:
        raise InputError(f"{out} holds a {LATEST} that `export` did not write. {remedy}")


def delete(warehouse: Reader, snapshot: Snapshot) -> None:
    if latest_in(snapshot.parent) == snapshot:
        storage.delete_file(f"{snapshot.parent}/{LATEST}")
    for folder in (snapshot.draft, snapshot.location):
        file_system, path = storage.locate(folder)
        with suppress(FileNotFoundError, NotADirectoryError):
            file_system.delete_dir(path)
    for each in registered(warehouse):
        # If this was a copy, the original stays listed.
        if each == snapshot or (each.name == snapshot.name and not storage.list_folder(each.location)):
            storage.delete_file(_entry(warehouse, each))


def prune(warehouse: Reader, out: str, first_kept: date, today: date) -> list[Snapshot]:
    """Deletes the older snapshots under `out`. The one in use stays, unless it holds only expired addresses."""
    kept = kept_in(warehouse, out)
    latest = kept and (latest_in(kept[-1].parent) or kept[-1])
    old = [
        each for each in kept if each.day < first_kept and (each != latest or _has_only_expired_addresses(each, today))
    ]
    for snapshot in old:
        delete(warehouse, snapshot)
    return old


def _has_only_expired_addresses(snapshot: Snapshot, today: date) -> bool:
    with suppress(InputError), reading_export(snapshot.location):
        manifest = read_manifest(snapshot.location)
        return manifest["format"] == MMDB and date.fromisoformat(manifest["expires"]) <= today
    return False


def _fingerprint(snapshot: str) -> str | None:
    with suppress(InputError), reading_export(snapshot):
        return read_manifest(snapshot)["key"]["fingerprint"]
    return None


def _entry(warehouse: Reader, snapshot: Snapshot) -> str:
    return f"{warehouse.uri}/{REGISTER}/{snapshot.name}.json"
