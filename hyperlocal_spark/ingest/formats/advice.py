"""Guesses which column holds a missing field, and words the remedy without quoting anyone's data."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from ipaddress import ip_address

from hyperlocal_spark.ingest.formats.fields import ColumnPath, dotted, plain, spellings

Examples = Mapping[ColumnPath, Sequence[str]]

# An address, an id or a date, also inside a longer text.
DATA = re.compile(
    r"\d+[.:/-]\d+[.:/-]\d|::|[0-9a-f]{4}:[0-9a-f]|\d{8}|[0-9a-f]{12}|[0-9a-f]{8}-[0-9a-f]{4}", re.IGNORECASE
)
READABLE_TIME = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?[T ]\d\d?:\d\d(?!.*[AaPp][Mm]$).*|\d{9,19}([.,]\d*)?|\d\.\d{8,}[eE]\+?\d+"
)
COMPACT_TIME = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])\d*")
READABLE_DEGREES = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]+)?")
MAX_NAMES_LISTED = 40
HIDDEN = "(hidden)"
MIN_NAME_LIKENESS = 0.75


def looks_like_a_value(cell: str) -> bool:
    return bool(DATA.search(cell) or re.fullmatch(r"[-+]?[\d.,]+", cell))


def shown(*path: str) -> str:
    """The name of a column or an SSP, unless it could be someone's data, as a key or a misplaced cell may."""
    name = dotted(path)
    return HIDDEN if DATA.search(name) or not name.isprintable() else name[:80]


def listed(columns: Sequence[ColumnPath]) -> str:
    names = ", ".join(shown(*column) for column in columns[:MAX_NAMES_LISTED])
    return names if len(columns) <= MAX_NAMES_LISTED else f"{names} and {len(columns) - MAX_NAMES_LISTED} more"


def shape(value: str) -> str:
    """`10/01/2026 8:00` as `99/99/9999 9:99`."""
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", value[:40]))


def likely_column(field: str, columns: Sequence[ColumnPath], examples: Examples) -> ColumnPath | None:
    """The column whose values, or else whose name, are most like the field's."""

    def likeness(column: ColumnPath) -> float:
        return values_fit(field, examples.get(column, ())) + _name_likeness(field, column[-1])

    best = max((column for column in columns if shown(*column) != HIDDEN), key=likeness, default=None)
    return best if best is not None and likeness(best) >= MIN_NAME_LIKENESS else None


def values_fit(field: str, examples: Sequence[str]) -> bool:
    """Whether most of the values are of a form that only this field takes."""
    values = [value for value in examples if value]
    return field in VALUE_TESTS and sum(map(VALUE_TESTS[field], values)) > len(values) / 2


def config_lines(guesses: Mapping[str, ColumnPath | None], table: str) -> str:
    names = {field: dotted(column) if column else "COLUMN" for field, column in guesses.items()}
    lines = [f"{field} = {json.dumps(name, ensure_ascii=False)}" for field, name in names.items()]
    return "\n".join([f"[{table}.fields]", *lines])


def _name_likeness(field: str, name: str) -> float:
    usual = list(map(plain, spellings(field)))
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    whole = max(SequenceMatcher(None, plain(name), spelling).ratio() for spelling in usual)
    return max(whole * 0.9, 0.8 if set(words) & set(usual) else 0)


def is_address(value: str) -> bool:
    try:
        return bool(ip_address(value.strip()))
    except ValueError:
        return False


def _is_degrees(low: float, high: float) -> Callable[[str], bool]:
    return lambda value: bool(re.fullmatch(r"-?\d+\.\d{3,}", value)) and low <= float(value) <= high


VALUE_TESTS: dict[str, Callable[[str], bool]] = {
    "ts": lambda value: bool(READABLE_TIME.fullmatch(value)) and value.startswith(("1", "2")),
    "ip": is_address,
    "nuid": lambda value: bool(re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", value)),
    "lat": _is_degrees(17, 72),
    "lon": _is_degrees(-180, -64),
    "us_privacy": lambda value: bool(re.fullmatch("1[-YNyn]{3}", value)),
    "gpp": lambda value: value.startswith("DB") and "~" in value,
}
