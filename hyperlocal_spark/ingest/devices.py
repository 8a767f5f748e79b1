"""Device ids as 64-bit hashes."""

import hashlib
from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.jvm import XXHASH_SEED, one_of, xxhash64
from hyperlocal_spark.ingest.once import Once
from hyperlocal_spark.ingest.values import first_of, trimmed

ZERO_ID = b"00000000-0000-0000-0000-000000000000"
# Older traffic sends digests of the id.
ZERO_ID_DIGESTS = tuple(hashlib.new(name, ZERO_ID, usedforsecurity=False).hexdigest() for name in ("md5", "sha1"))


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
        devices.append(F.when(~hashed.isin(XXHASH_SEED, *unreal), hashed))  # A null hashes to the seed.
    if user_ids:
        user_id = once(first_of(user_ids, "string"))
        devices.append(F.when(~is_zero_id(user_id) & ~device_hash(user_id).isin(unreal), device_hash(user_id, ssp)))
    return first_of(devices, "long")


def is_zero_id(nuid: Column) -> Column:
    """Whether the phone has withheld its advertising id. Null if there is none."""
    is_zeros = (nuid < "00:") & nuid.contains("0") & (F.btrim(nuid, F.lit("0- ")) == "")  # The cheap tests first.
    is_digest = F.octet_length(nuid).isin(*map(len, ZERO_ID_DIGESTS)) & one_of(F.lower(nuid), ZERO_ID_DIGESTS)
    return is_zeros | is_digest
