"""Which of a log's columns holds which field."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from hyperlocal_spark.settings.logs import CONSENT_FIELDS, FIELDS, Source

ColumnPath = tuple[str, ...]  # A column, or a field nested in one.
Mapping = dict[str, list[ColumnPath]]  # Each field's columns, the preferred one first.

REQUIRED = ("ts", "ip")
IDENTIFYING = ("ip", "nuid", "user_id")
NUMERIC = (
    "ts",
    "connection_type",
    "lat",
    "lon",
    "geo_type",
    "accuracy",
    "lastfix",
    "lmt",
    "dnt",
    "coppa",
    "gdpr",
    "atts",
)
USUAL_ENVELOPES = ("request", "bid_request", "")
MAX_ENVELOPE_DEPTH = 3

OPENRTB = {
    "request_id": "id",
    "app": "app.bundle app.id site.domain",
    "nuid": "device.ifa device.dpidsha1 device.dpidmd5 device.didsha1 device.didmd5",
    "ifa_type": "device.ext.ifa_type device.ifa_type",
    "user_id": "user.id",
    "ip": "device.ip device.ipv6",
    "connection_type": "device.connectiontype",
    "lat": "device.geo.lat",
    "lon": "device.geo.lon",
    "geo_type": "device.geo.type",
    "accuracy": "device.geo.accuracy",
    "lastfix": "device.geo.lastfix",
    "country": "device.geo.country",
    "test": "test",
    "lmt": "device.lmt",
    "dnt": "device.dnt",
    "coppa": "regs.coppa regs.ext.coppa",
    "gdpr": "regs.gdpr regs.ext.gdpr",
    "gpc": "regs.ext.gpc",
    "non_personalized": "ext.privacy_treatments.non_personalized_ads_reason "
    "ext.privacy_treatments.device_storage_restriction_reason",
    "atts": "device.ext.atts",
    "allow_user_data_collection": "ext.privacy_treatments.allow_user_data_collection",
    "us_privacy": "regs.us_privacy regs.ext.us_privacy user.ext.us_privacy",
    "gpp": "regs.gpp regs.ext.gpp",
    "gpp_sid": "regs.gpp_sid regs.ext.gpp_sid",
}
# Beside the field's own name. Letter case and punctuation do not count.
SPELLINGS = {
    "request_id": "req_id bid_request_id auction_id",
    "ts": "timestamp event_time event_ts event_timestamp request_time request_ts received_at date_time time",
    "ssp": "exchange ssp_name ssp_id exchange_name exchange_id",
    "app": "bundle app_bundle bundle_id app_id app_name",
    "nuid": "ifa maid advertising_id idfa gaid aaid adid device_id dpidsha1 dpidmd5 didsha1 didmd5",
    "ip": "ip_address ip_addr client_ip user_ip ipv4 ipv6 hashed_ip ip_hash",
    "connection_type": "conn_type connection network_type",
    "lat": "latitude geo_lat device_lat",
    "lon": "lng long longitude geo_lon geo_lng device_lon",
    "geo_type": "location_type",
    "accuracy": "geo_accuracy horizontal_accuracy",
    "lastfix": "geo_lastfix",
    "country": "country_code geo_country",
    "test": "is_test",
    "lmt": "limit_ad_tracking limited_ad_tracking limit_tracking opt_out opted_out do_not_sell",
    "dnt": "do_not_track",
    "coppa": "child_directed",
    "gpc": "global_privacy_control sec_gpc",
    "non_personalized": "non_personalized_ads_reason device_storage_restriction_reason npa rdp",
    "atts": "att_status app_tracking_authorization_status",
    "us_privacy": "usp ccpa",
}
# Words around a consent column's name that leave its meaning alone: `is_lmt`, `regs_ext_gpp_string`.
BEFORE_CONSENT = re.compile("^(?:is|has|iab|bid|request|req|device|user|regs|ext|privacy|treatments|consent)+")
AFTER_FLAG = re.compile("(?:flag|signal|applies|enabled|status|value)+$")
AFTER_STRING = re.compile("(?:string|str|signal|consent|value|optout)+$")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def snake(name: str) -> str:
    """`user.buyerUid` as `user_buyer_uid`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def is_within(column: ColumnPath, outer: Iterable[ColumnPath]) -> bool:
    """Whether the column is one of `outer`, or nested in one."""
    return any(column[: len(path)] == path for path in outer)


def parents(path: ColumnPath) -> list[ColumnPath]:
    return [path[:length] for length in range(1, len(path))]


def dotted(column: ColumnPath) -> str:
    return ".".join(column)


def spellings(field: str) -> list[str]:
    return [field, *SPELLINGS.get(field, "").split()]


def map_fields(
    columns: Sequence[ColumnPath], seen: Sequence[ColumnPath], source: Source, *, sparse: bool = False
) -> Mapping:
    """Finds each field among `columns`, of which the logs are known to have those in `seen`.

    In a `sparse` log, such as JSON, rows differ in the columns that they have, so every spelling is kept.
    """
    chosen = {
        field: [column for name in names for column in find_column(name, columns)]
        for field, names in source.named.items()
    }
    free = [column for column in columns if not any(column in found for found in chosen.values())]
    envelopes = (*envelopes_of(seen, source), *USUAL_ENVELOPES)
    mapping = {}
    for field in FIELDS:
        found = chosen[field] if field in chosen else _by_name(field, free, seen, envelopes)
        if field in CONSENT_FIELDS and field not in chosen:
            found = [column for column in found if not source.is_irrelevant(dotted(column))]
        if not (sparse or field in chosen or field in IDENTIFYING):
            found = found[:1]
        # Any one consent column can opt out, so mapping one never hides another.
        if field in CONSENT_FIELDS:
            found = [*found, *(column for column in free if may_be_consent(field, column, source))]
        if found:
            mapping[field] = list(dict.fromkeys(found))
    return mapping


def find_column(name: str, columns: Iterable[ColumnPath]) -> list[ColumnPath]:
    """The columns of that name or dotted path, in any letter case."""
    return [column for column in columns if dotted(column).strip().lower() == name.strip().lower()]


def header_names(source: Source) -> frozenset[tuple[str, str]]:
    """Each plain name that marks a line as a header, with its field."""
    named = [(name, field) for field, names in source.named.items() for name in names if not name.isdigit()]
    return _usual_names() | {(plain(name), field) for name, field in named}


def envelopes_of(columns: Iterable[ColumnPath], source: Source) -> tuple[str, ...]:
    """The paths at which rows hold a BidRequest. That of a bare one is empty."""
    if source.request:
        return (source.request,)
    found = (
        dotted(column[:depth])
        for column in columns
        for depth, name in enumerate(column[: MAX_ENVELOPE_DEPTH + 1])
        if name.lower() == "imp" or (name.lower() in ("device", "regs") and depth + 1 < len(column))
    )
    return tuple(dict.fromkeys(found))


def expected_columns(source: Source, seen: Sequence[ColumnPath], named: Iterable[str]) -> list[ColumnPath]:
    """Columns to look for though no schema or sample shows them: most rows lack `lmt`, and the others matter."""
    names = [*named, *(name for names in source.named.values() for name in names), "ts", "ssp"]
    envelopes = envelopes_of(seen, source)
    is_flat = not envelopes or ("ip",) in seen
    if not envelopes and (source.format == "openrtb" or not seen or {("request",), ("regs",)} & set(seen)):
        envelopes = ("request", "")
    names += [name for field in FIELDS for name in _in_request(field, envelopes)]
    if is_flat:
        names += [*FIELDS, *(name for field in CONSENT_FIELDS for name in spellings(field))]
    known = {dotted(column).lower() for column in seen}
    # A consent key is sought in its usual letter case even where the sample shows another.
    return [tuple(name.split(".")) for name in names if name.lower() not in known or name.endswith(CONSENT_FIELDS)]


def _in_request(field: str, envelopes: Iterable[str]) -> list[str]:
    return [f"{envelope}.{path}".lstrip(".") for envelope in envelopes for path in OPENRTB.get(field, "").split()]


def _by_name(
    field: str, columns: Sequence[ColumnPath], seen: Sequence[ColumnPath], envelopes: Sequence[str]
) -> list[ColumnPath]:
    def matching(names: Iterable[str]) -> list[ColumnPath]:
        return [column for name in map(plain, names) for column in columns if plain(dotted(column)) == name]

    inside = matching(_in_request(field, envelopes))
    if field in ("ts", "ssp"):
        inside = matching(f"{envelope}.{name}" for envelope in envelopes for name in spellings(field) if envelope)
    # An envelope's own `ip` or `country` is likelier to be the SSP's server's than the device's.
    elif field != "request_id" and any(len(column) > 1 and column in seen for column in inside):
        return inside
    return [*matching(spellings(field)), *inside]


def may_be_consent(field: str, column: ColumnPath, source: Source) -> bool:
    """Whether the column has one of the field's names, and the settings do not rule it out."""
    return source.fields.get(field) != () and is_consent(field, column) and not source.is_irrelevant(dotted(column))


def is_consent(field: str, column: ColumnPath) -> bool:
    after = AFTER_STRING if field in ("us_privacy", "gpp") else AFTER_FLAG
    names = {plain(column[-1]), plain(dotted(column[-2:]))}  # The second is for `gdpr.applies`.
    names |= {BEFORE_CONSENT.sub("", name) for name in names}
    names |= {after.sub("", name) for name in names}
    return not names.isdisjoint(map(plain, spellings(field)))


@cache
def _usual_names() -> frozenset[tuple[str, str]]:
    return frozenset(
        (plain(name), field) for field in FIELDS for name in (*spellings(field), *_in_request(field, USUAL_ENVELOPES))
    )
