"""Device ids as 64-bit hashes."""

import hashlib
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterator, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.screening.once import Once
from hyperlocal_spark.ingest.screening.values import XXHASH_SEED, first_of, trimmed, xxhash64

ZERO_ID = b"00000000-0000-0000-0000-000000000000"
# Zeros, as digits or bytes, with any punctuation or prefix.
ZEROS = r"(?i)^[^\w\x00]*+(?:string\W++|urn:uuid:|0?x)?[0\x00][\W_0]*+$"


def _encodings(zeros: bytes) -> Iterator[str]:
    """The id and its digests, which older traffic sends, in hexadecimal and base64."""
    digests = [hashlib.new(name, zeros, usedforsecurity=False).digest() for name in ("md5", "sha1", "sha256")]
    for data in (zeros, *digests):
        for encoded in (data.hex(), b64encode(data).decode(), urlsafe_b64encode(data).decode()):
            yield from (encoded.lower(), encoded.lower().rstrip("="))


ENCODED_ZEROS = tuple(sorted({text for zeros in (ZERO_ID, b"0" * 32, bytes(16)) for text in _encodings(zeros)}))


def device_hash(nuid: Column, ssp: Column | None = None) -> Column:
    """The hash of an id in any letter case. An id that is valid within one SSP only is hashed with `ssp`."""
    canonical = F.lower(trimmed(nuid))
    return F.xxhash64(canonical) if ssp is None else F.xxhash64(canonical, ssp)


def identify_device(
    nuids: Sequence[Column], user_ids: Sequence[Column], ssp: Column, placeholders: Sequence[str], once: Once
) -> Column:
    """The hash of the first advertising id, or else of the SSP's id for the user; null if neither is real."""
    # The placeholders themselves would show in the query plan.
    unreal = [xxhash64(nuid.strip().lower().encode()) for nuid in ("", *placeholders)]
    devices = []
    if nuids:
        hashed = once(device_hash(first_of(nuids, "string")))
        is_real = ~hashed.isin(XXHASH_SEED, *unreal)  # A null hashes to the seed.
        if user_ids:  # So that the opt-out of a zero id reaches the user's other requests.
            is_real &= ~is_zero_id(first_of(nuids, "string"))
        devices.append(F.when(is_real, hashed))
    if user_ids:
        user_id = once(first_of(user_ids, "string"))
        devices.append(F.when(~is_zero_id(user_id) & ~device_hash(user_id).isin(unreal), device_hash(user_id, ssp)))
    return first_of(devices, "long")


def scope_of_id(ifa_type: Column, ssp: Column, app: Column) -> Column:
    """0 for an id that holds everywhere. Equal ids of a publisher, an SSP or a session may be of different devices."""
    scopes = F.when(ifa_type == "ppid", F.hash(F.coalesce(app, ssp))).when(ifa_type == "sspid", F.hash(ssp))
    return scopes.when(ifa_type == "sessionid", F.hash(ssp, app)).otherwise(0)


def is_zero_id(nuid: Column) -> Column:
    """Whether the phone has withheld its advertising id. Null if there is none."""
    is_zeros = ((nuid < "00:") | nuid.contains("00000000")) & nuid.rlike(ZEROS)  # The cheap tests first.
    return is_zeros | ((F.octet_length(nuid) != len(ZERO_ID)) & F.lower(trimmed(nuid)).isin(*ENCODED_ZEROS))
