"""Words a remedy without quoting anyone's data."""

import json
import re
from collections.abc import Mapping, Sequence

from hyperlocal_spark.ingest.formats.fields import ColumnPath, dotted

Examples = Mapping[ColumnPath, Sequence[str]]

# An address, an id or a date, also inside a longer text.
DATA = re.compile(
    r"\d+[.:/-]\d+[.:/-]\d|::|[0-9a-f]{4}:[0-9a-f]|\d{8}|[0-9a-f]{12}|[0-9a-f]{8}-[0-9a-f]{4}", re.IGNORECASE
)
READABLE_TIME = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?[T ]\d\d?:\d\d(?!.*[\d ][AaPp][Mm]$).*|\d{9,19}([.,]\d*)?|\d\.\d{8,}[eE]\+?\d+"
)
COMPACT_TIME = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])\d*")
READABLE_DEGREES = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]+)?")
MAX_NAMES_LISTED = 40
HIDDEN = "(hidden)"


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


def config_lines(settings: Mapping[str, object], table: str) -> str:
    """TOML for values by their dotted keys within `table`."""
    tables: dict[str, list[str]] = {}
    for key in sorted(settings, key=lambda key: "." in key):
        within, _, name = f"{table}.{key}".rpartition(".")
        tables.setdefault(within, [f"[{within}]"]).append(f"{name} = {json.dumps(settings[key], ensure_ascii=False)}")
    return "\n\n".join(map("\n".join, tables.values()))
