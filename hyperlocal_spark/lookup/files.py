"""Reading the files of an export."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from xxhash import xxh3_128

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage

SCHEMA_VERSION = 1
MANIFEST, LATEST = "manifest.json", "latest.json"
MMDB = "mmdb"  # The format that holds addresses in place of keys.


@contextmanager
def reading_export(folder: str) -> Iterator[None]:
    """Makes one error of the many ways in which files can be missing, cut short or misshapen."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException) as error:
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise InputError(f"The export at {folder} is damaged ({cause}). Copy it again, or export again.") from None


def read_latest(folder: str) -> str | None:
    """The name of the snapshot that bidders are to use, if this is a folder of exports."""
    if not storage.is_file(f"{folder}/{LATEST}"):
        return None
    name = json.loads(storage.read_bytes(f"{folder}/{LATEST}"))["snapshot"]
    if not isinstance(name, str) or not name:
        raise ValueError(f"{LATEST} names no snapshot")
    return name


def read_manifest(folder: str) -> dict[str, Any]:
    if not storage.is_file(f"{folder}/{MANIFEST}"):
        raise InputError(f"There is no snapshot at {folder}. Give the --out of `hyperlocal export`.")
    manifest = json.loads(storage.read_bytes(f"{folder}/{MANIFEST}"))
    if manifest["schema_version"] > SCHEMA_VERSION:
        raise InputError(f"{folder} has schema version {manifest['schema_version']}. Upgrade Hyperlocal to read it.")
    return manifest


def read_checked(folder: str, entry: dict[str, Any]) -> pa.Buffer:
    """A file that the manifest lists."""
    content = storage.map_bytes(f"{folder}/{entry['name']}")
    # It is several times as fast, and only damage is feared. `sha256` is for everyone else.
    name, digest = ("xxh3", xxh3_128) if "xxh3" in entry else ("sha256", hashlib.sha256)
    if digest(content).hexdigest() != entry[name]:
        raise InputError(f"{folder}/{entry['name']} does not match its checksum. Copy the snapshot again.")
    return content


def read_part(folder: str, manifest: dict[str, Any], part: dict[str, Any]) -> pa.Table:
    content = pa.BufferReader(read_checked(folder, part))
    if manifest["format"] == "parquet":
        return pq.read_table(content)
    types = {name: pa.type_for_alias(kind) for name, kind in manifest["columns"].items()}
    options = pa.csv.ConvertOptions(column_types=types, strings_can_be_null=True)
    return pa.csv.read_csv(content, convert_options=options)
