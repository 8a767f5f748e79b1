"""Tells whether a column would put raw addresses, ids or coordinates into an output, by its name or its values."""

import re
from collections.abc import Iterable

import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.addresses import OCTET
from hyperlocal_spark.ingest.formats.fields import snake

ADDRESSES, IDS, COORDINATES = "IP addresses", "device or user ids", "coordinates"
# How a name ends. `ip_type` and `ifa_type` only describe one.
NAMES = {
    ADDRESSES: "ips?|ip_?v[46]|ip_?addr(ess)?|remote_addr(ess)?|xff|forwarded(_for)?",
    IDS: "ifa|ifv|idfa|idfv|[gao]aid|adid|maid|nuid|(buyer|pp)?uids?|eids|uuid|d?p?idsha1|d?p?idmd5|mac(sha1|md5)?|imei"
    "|email|user|cookie|(device|user|android|advertising|cookie|session|visitor|app_set|household|install)_?ids?",
    COORDINATES: "lat|lon|lng|latitude|longitude|lat_?(lon|lng|long)|coords?|coordinates|geo_?hash|h3|s2|quadkey",
}
ENCODING = r"(_(hash|hashed|md5|sha\d*|hex|int|num|raw|prefix|address|cell|index|e\d|\d+))*"
VALUES = {
    # A browser's version, as in Chrome/140.0.0.0, follows a letter and a slash.
    ADDRESSES: rf"(^|^/|[^\w./]|[^a-z]/|%[0-9a-f]{{2}}){OCTET}(\.{OCTET}){{2}}\.({OCTET}|\*|x+)($|[^\w.]|\.\s)"
    r"|\b[23][0-9a-f]{3}(:[0-9a-f]{1,4}){0,6}::|\b([0-9a-f]{1,4}:){7}[0-9a-f]",
    # UUIDs, digests, MAC addresses, Google's user ids and email addresses.
    IDS: r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}|\b([0-9a-f]{2}:){5}[0-9a-f]{2}\b|\bCAESE[\w-]{20}"
    r"|\w@[a-z][\w-]*\.[a-z]{2}",
    # A longitude of the US, or any pair of degrees, to about 100 m or better.
    COORDINATES: r"(^|\W)-(6[4-9]|[7-9]\d|1[0-7]\d)[.,]\d{3}|\b\d{1,3}\.\d{4,}[ ,;|]+-?\d{1,3}\.\d{4}",
}
LATITUDE = r"^(1[7-9]|[2-6]\d|7[01])[.,]\d{2,}[1-9]0*$"
KEY = r"""[\w.-]+\\*["']\s*:|[\w.-]+="""  # In JSON text or a query string.
PACKED = {4: ADDRESSES, 16: IDS}  # By the length of a binary value.


def refusal(name: str, what: str) -> InputError:
    return InputError(f"--keep {name} would copy {what}. Leave it out and join on request_id.")


def leaking_name(names: Iterable[str]) -> str | None:
    """What the first telling name says that its column holds."""
    for name in map(snake, names):
        for what, pattern in NAMES.items():
            if re.search(f"(^|_)({pattern}){ENCODING}$", name):
                return what
    return None


def leaking(values: pl.Series) -> str | None:
    """What some value holds that no output may, at any depth; or None."""
    values = values.drop_nulls()
    if values.is_empty():
        return None
    if isinstance(values.dtype, pl.Struct):
        parts = values.struct.unnest().get_columns()
        keys: Iterable[str] = (
            values.struct["key"].drop_nulls().unique().cast(pl.String) if _is_map_entry(values.dtype) else []
        )
        return leaking_name([*values.struct.fields, *keys]) or next(filter(None, map(leaking, parts)), None)
    if values.dtype.is_nested():
        return leaking(_elements(values))
    if values.dtype == pl.Binary:
        packed = next((what for size, what in PACKED.items() if (values.bin.size() == size).any()), None)
        return packed or leaking(pl.Series([value.decode(errors="replace") for value in values.unique()]))
    if values.dtype.is_integer() or values.dtype.is_temporal():
        return None
    return _leaking_text(values.unique().cast(pl.String))


def _is_map_entry(kind: pl.Struct) -> bool:
    return kind.to_schema().get("key") == pl.String


def _elements(values: pl.Series) -> pl.Series:
    return (values.map.entries() if isinstance(values.dtype, pl.Map) else values).explode()


def _leaking_text(texts: pl.Series) -> str | None:
    for what, pattern in VALUES.items():
        if texts.str.contains(f"(?i){pattern}").any():
            return what
    # One price may look like a latitude. Most of them do not.
    if texts.str.contains(LATITUDE).sum() > len(texts) / 2:
        return COORDINATES
    return leaking_name(texts.str.extract_all(KEY).explode().drop_nulls().unique())
