"""Guesses which column holds a field. The sampled values must fit it; names only choose among columns that do."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address

from hyperlocal_spark.identity.spellings import plain_address
from hyperlocal_spark.ingest.formats.advice import COMPACT_TIME, HIDDEN, READABLE_TIME, Examples, shown
from hyperlocal_spark.ingest.formats.fields import ColumnPath, plain, snake, spellings
from hyperlocal_spark.ingest.screening.enumerations import CELLULAR, GEO_TYPES, NOT_CELLULAR
from hyperlocal_spark.ingest.screening.values import MISSING

MAX_VALUES = 300
MIN_NAME_LIKENESS = 0.75
MAX_SSPS = 100  # In a sample.
MAX_HIGH_SHARE = 0.02  # Of integers from 224.0.0.0 up. No device has such an address, and an eighth of hashes do.
UUID = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
HASH = r"[\w+/=-]{6,128}"
NUMBER = r"-1|\d+(\.\d+)?"
# Common columns whose values pass for a field's.
SOMETHING_ELSE = re.compile(
    r"(^|_)(imp|device_?type|osv?|make|model|brand|lang(uage)?|carrier|isp|city|region|state|metro|zip|cur(rency)?"
    r"|bid_?floor|floor|price|tmax|at|js|secure|instl|pos|w|h|width|height|ppi|pxratio|ver(sion)?|gender|yob|ua|agent"
    r"|hour|day|month|year|date|dt|status|format|server|host|user_geo|rewarded|interstitial|paid)(_|$)"
)

Values = Sequence[str]


@dataclass(frozen=True)
class Clue:
    fits: Callable[[Values], bool]  # Of a column's stated values.
    words: str = ""  # That such a column's name may have, beside the field's usual names.
    is_telling: bool = False  # Whether values that fit can be of little else.
    goes_with_fix: bool = False


def guess_columns(
    fields: Sequence[str], columns: Sequence[ColumnPath], examples: Examples, fixes: int = 0
) -> dict[str, ColumnPath | None]:
    """A different column for each field, the surest first. `fixes` counts a mapped latitude's examples."""
    values = {column: stated_values(examples.get(column, ())) for column in columns if shown(*column) != HIDDEN}
    guesses: dict[str, ColumnPath | None] = dict.fromkeys(fields)
    ranked = sorted(
        (-score, position, list(CLUES).index(field), field, column)
        for field in fields
        for position, column in enumerate(values)
        if field in CLUES and (score := _score(field, column, values[column][:MAX_VALUES]))
    )
    for score, _, _, field, column in ranked:
        # With no name to go by, only a column that is filled no more often than the latitude describes the fix.
        fixes = len(values[guesses["lat"]]) if guesses.get("lat") else fixes  # type: ignore[index]
        is_stray = CLUES[field].goes_with_fix and -score < 1 and len(values[column]) > fixes
        if guesses[field] is None and column not in guesses.values() and not is_stray:
            guesses[field] = column
    return guesses


def stated_values(examples: Values) -> list[str]:
    return [value.strip() for value in examples if value.strip().lower() not in MISSING]


def values_fit(field: str, examples: Values) -> bool:
    values = stated_values(examples)[:MAX_VALUES]
    return bool(values) and CLUES[field].fits(values)


def is_address(value: str) -> bool:
    return bool(_addresses(value))


def are_integer_addresses(examples: Values) -> bool:
    """Whether the whole numbers among them are IPv4 addresses, and not hashes."""
    values = stated_values(examples)
    numbers = [int(value) for value in values if re.fullmatch(r"-?\d{1,20}", value)]
    others = sum(not is_address(value) for value in values) - len(numbers)
    strays = sum(not -(2**31) <= number < 2**32 or number % 2**32 >> 24 >= 224 for number in numbers)
    is_large = any(number % 2**32 >> 24 for number in numbers)
    return is_large and others < len(numbers) and strays <= MAX_HIGH_SHARE * len(numbers)


def are_hashes(examples: Values) -> bool:
    values = stated_values(examples)
    return bool(values) and _mostly(HASH, values) and not are_integer_addresses(values)


def _score(field: str, column: ColumnPath, values: Values) -> float:
    """0 if it cannot be the field; under 1 if only values that many things have say that it is."""
    clue, by_name = CLUES[field], _name_likeness(field, column)
    if not values:
        return by_name / 10
    if clue.fits(values):
        is_other = not by_name and not clue.is_telling and SOMETHING_ELSE.search(snake(".".join(column)))
        return 0 if is_other else 0.5 + 2 * clue.is_telling + by_name
    # These take forms that the values alone do not give away.
    is_possible = {
        "ip": are_integer_addresses(values) or are_hashes(values),
        "nuid": are_hashes(values),
        "ts": _mostly(r".*\d:\d\d.*", values),
    }
    return by_name if is_possible.get(field) else 0


def _name_likeness(field: str, column: ColumnPath) -> float:
    usual = list(map(plain, spellings(field)))
    whole = max(SequenceMatcher(None, plain(column[-1]), spelling).ratio() for spelling in usual)
    has_word = not {*usual, *CLUES[field].words.split()}.isdisjoint(snake(column[-1]).split("_"))
    return max(whole if whole >= MIN_NAME_LIKENESS else 0, MIN_NAME_LIKENESS * has_word)


def _addresses(value: str) -> list[IPv4Address | IPv6Address]:
    try:
        return [ip_address(plain_address(hop.strip()).partition("/")[0]) for hop in value.split(",")]
    except ValueError:
        return []


def _mostly(pattern: str, values: Values) -> bool:
    return sum(bool(re.fullmatch(pattern, value, re.IGNORECASE)) for value in values) > len(values) / 2


def _are_public(values: Values) -> bool:
    """A load balancer's own are private."""
    return sum(any(hop.is_global for hop in _addresses(value)) for value in values) > len(values) / 2


def _are_times(values: Values) -> bool:
    return _mostly(f"(?=1[0-9.]|20)(?:{READABLE_TIME.pattern})", values) or _mostly(COMPACT_TIME.pattern, values)


def _are_degrees(low: float, high: float, values: Values) -> bool:
    numbers = [float(value.replace(",", ".")) for value in values if re.fullmatch(r"-?\d+[.,]\d{3,}", value)]
    return sum(low <= number <= high for number in numbers) > len(values) / 3


def _are_among(codes: str, needed: str, names: str, values: Values) -> bool:
    """An enumeration: all of its `codes`, some of them `needed`; or mostly its `names`."""
    distinct = {value.removesuffix(".0") for value in values}
    if all(value.isdigit() for value in distinct):
        return distinct <= set(codes) and not distinct.isdisjoint(needed)
    return _mostly(f".*?(?:{names}).*", values)


def _are_repeated_names(values: Values) -> bool:
    is_few = len(set(values)) <= min(MAX_SSPS, max(1, len(values) // 2))
    return is_few and _mostly(r"(?!true$|false$)[a-z][\w -]{1,63}", values)


def _are_rare_flags(values: Values) -> bool:
    return {value.lower() for value in values} <= {"0", "1", "true", "false"} and not _mostly("1|true", values)


CLUES = {
    "ts": Clue(_are_times, "when seen received at", is_telling=True),
    "ip": Clue(_are_public, "addr address client remote xff forwarded", is_telling=True),
    "lat": Clue(partial(_are_degrees, 17, 72), "y north", is_telling=True),
    "lon": Clue(partial(_are_degrees, -180, -64), "x east", is_telling=True),
    "us_privacy": Clue(partial(_mostly, "1[-YN]{3}"), is_telling=True),
    "gpp": Clue(partial(_mostly, "(?-i:DB).*~.*"), is_telling=True),
    "nuid": Clue(partial(_mostly, UUID), "device handset phone ad advertising uid", is_telling=True),
    "app": Clue(partial(_mostly, r"[a-z]\w*(\.[a-z]\w*)+"), "package pkg store"),
    "country": Clue(partial(_mostly, "USA?"), is_telling=True),
    "geo_type": Clue(
        partial(_are_among, "0123", "23", "|".join(GEO_TYPES.values())), "source src origin fix", goes_with_fix=True
    ),
    "connection_type": Clue(
        partial(_are_among, "01234567", "34567", f"{CELLULAR}|{NOT_CELLULAR}"), "conn net network link radio"
    ),
    "lmt": Clue(_are_rare_flags, "limit limited blocked refused"),
    "accuracy": Clue(partial(_mostly, NUMBER), "acc precision radius error m meters metres", goes_with_fix=True),
    "lastfix": Clue(partial(_mostly, NUMBER), "age stale staleness s sec secs seconds", goes_with_fix=True),
    "request_id": Clue(lambda values: len(set(values)) == len(values), "request req auction bid event id key"),
    "ssp": Clue(_are_repeated_names, "partner supply seller source provider vendor feed"),
    "ifa_type": Clue(partial(_mostly, "idfa|aaid|[gr]aid|idfv|rida|dpid|ppid|sspid|sessionid"), is_telling=True),
}
