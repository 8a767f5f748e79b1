"""Answers a bidder's "where is this IP?" from an exported snapshot, in microseconds and with no Spark."""

import hashlib
import hmac
import json
import re
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from socket import AF_INET, AF_INET6, inet_ntoa, inet_ntop, inet_pton
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.progress import log
from hyperlocal_spark.settings.logs import UpstreamHash

SCHEMA_VERSION = 1
MANIFEST, LATEST = "manifest.json", "latest.json"
# From the ranges set aside for documentation.
TEST_TEXTS = (
    *("203.0.113.7", "::ffff:203.0.113.7", "203.0.113.0/24", "2001:DB8:1:2:3:4:5:6", "2001:db8:1::/48"),
    "0123456789ABCDEF0123456789ABCDEF",
)

_EPOCH = date(1970, 1, 1).toordinal()
_V4_IN_V6 = bytes(10) + b"\xff\xff"
_NETWORK_LENGTHS, _HOST_LENGTHS = ("24", "48", "56"), ("32", "64", "128")
_is_hexadecimal = re.compile("[0-9a-fA-F]+").fullmatch


class Answer(NamedTuple):
    level: str
    area_id: str
    geoid: str | None  # The area, if it is a block group.
    confidence: float | None
    radius_m: float | None
    source: str


class Lookup:
    """A snapshot in memory, which threads may share.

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
        self.manifest = read_manifest(folder)
        self._keyer = _keyer_for(self.manifest, secret, salt)
        if date.fromisoformat(self.manifest["expires"]).toordinal() - _EPOCH <= self._day_number():
            log.warning("Every row of %s has expired, so it answers nothing.", folder)

        rows = pa.concat_tables(read_part(folder, self.manifest, part) for part in self.manifest["files"])
        keys = rows["ip_key"]
        if (
            len(rows) != self.manifest["rows"]
            or keys.type != pa.int64()
            or pc.any(pc.less(keys[1:], keys[:-1])).as_py()
        ):
            raise ValueError("its files are not the rows that the manifest counts, in order")
        self._keys = _numbers(keys)
        self._expires = _numbers(rows["expires"].cast(pa.int32()))
        self._confidence, self._radius_m = _numbers(rows["confidence"]), _numbers(rows["radius_m"])
        self._level, self._levels = _words(rows["level"])
        self._area, self._areas = _words(rows["area_id"])
        self._source, self._sources = _words(rows["source"])

    def __len__(self) -> int:
        return len(self._keys)

    def get(self, ip: str) -> Answer | None:
        """The area of an address, else of its /24 or /48. It also takes a network, or an upstream hash."""
        keys, today = self._keys, self._day_number()
        for name in self._keyer.names(ip):
            key = self._keyer.key(name)
            row = bisect_left(keys, key)
            if row < len(keys) and keys[row] == key and self._expires[row] > today:
                return self._answer(row)
        return None

    def _answer(self, row: int) -> Answer | None:
        area = self._areas[self._area[row]]
        if area is None:
            return None
        level, confidence, radius_m = self._levels[self._level[row]], self._confidence[row], self._radius_m[row]
        return Answer(
            level,
            area,
            area if level == "block_group" else None,
            confidence if confidence == confidence else None,  # A null was loaded as NaN.
            radius_m if radius_m == radius_m else None,
            self._sources[self._source[row]],
        )

    def _day_number(self) -> int:
        return int(time.time()) // 86_400 if self._today is None else self._today


class Keyer:
    """Keys one address at a time. It is the reference for the daily job, which keys them in bulk."""

    def __init__(self, secret: bytes, upstream_hash: UpstreamHash | None = None) -> None:
        self._secret, self._upstream_hash = secret, upstream_hash

    def key(self, name: str) -> int:
        return int.from_bytes(hmac.digest(self._secret, name.encode(errors="replace"), "sha256")[:8], signed=True)

    def names(self, text: str) -> tuple[str, ...]:
        """The canonical texts to try in turn."""
        text = text.strip()
        address, slash, length = text.partition("/")
        try:
            packed = inet_pton(AF_INET6 if ":" in address else AF_INET, address)
        except OSError, ValueError:
            return (text.lower() if _is_hexadecimal(text) else text,)
        if packed.startswith(_V4_IN_V6):
            packed = packed[12:]
            address = inet_ntoa(packed)
        if len(packed) == 4:
            name, prefix = address, address[: address.rindex(".")] + ".0/24"
        else:
            name = inet_ntop(AF_INET6, packed[:8] + bytes(8)) + "/64"
            prefix = inet_ntop(AF_INET6, packed[:6] + bytes(10)) + "/48"
        if slash and length not in _HOST_LENGTHS:
            return (prefix,) if length in _NETWORK_LENGTHS else ()
        if self._upstream_hash:
            name = self._upstream_hash.of(address if len(packed) == 4 else inet_ntop(AF_INET6, packed))
        return name, prefix

    def test_keys(self) -> list[int]:
        return [self.key(self.names(text)[0]) for text in TEST_TEXTS]


def describe_keying(secret: bytes, upstream_hash: UpstreamHash | None) -> dict[str, Any]:
    """What a run records so that an export, which has no secret, can tell a bidder how to make keys."""
    upstream = upstream_hash and {
        "algorithm": upstream_hash.algorithm,
        "salt_position": upstream_hash.salt_position if upstream_hash.salt else None,
    }
    return {"upstream_hash": upstream, "test_keys": Keyer(secret, upstream_hash).test_keys()}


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


def read_part(folder: str, manifest: dict[str, Any], part: dict[str, Any]) -> pa.Table:
    content = storage.read_bytes(f"{folder}/{part['name']}")
    if hashlib.sha256(content).hexdigest() != part["sha256"]:
        raise InputError(f"{folder}/{part['name']} does not match its checksum. Copy the snapshot again.")
    if manifest["format"] == "parquet":
        return pq.read_table(pa.BufferReader(content))
    types = {name: pa.type_for_alias(kind) for name, kind in manifest["columns"].items()}
    options = pa.csv.ConvertOptions(column_types=types, strings_can_be_null=True)
    return pa.csv.read_csv(pa.BufferReader(content), convert_options=options)


def _keyer_for(manifest: dict[str, Any], secret: bytes, salt: bytes) -> Keyer:
    upstream = manifest["key"]["upstream_hash"]
    keyer = Keyer(secret, upstream and UpstreamHash(upstream["algorithm"], salt, upstream["salt_position"] or "before"))
    if not manifest["key"]["test_vectors"]:
        raise ValueError("the manifest has no test vectors")
    for vector in manifest["key"]["test_vectors"]:
        if keyer.key(keyer.names(vector["given"])[0]) != int(vector["ip_key"]):
            raise InputError(
                f"The snapshot was made with another secret{' or salt' if upstream else ''}. "
                "Give the one that the daily job has, without a final line break."
            )
    return keyer


def _numbers(column: pa.ChunkedArray) -> Any:
    """Indexing a memoryview gives plain numbers, several times as fast as NumPy or Arrow do."""
    return memoryview(column.to_numpy())


def _words(column: pa.ChunkedArray) -> tuple[Any, list[Any]]:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return memoryview(encoded.indices.to_numpy()), encoded.dictionary.to_pylist()
