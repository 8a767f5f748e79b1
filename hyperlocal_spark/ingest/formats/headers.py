"""Finds the separator and the header of a CSV file, which may stand under a title, or be missing."""

import csv
from collections.abc import Sequence
from functools import lru_cache

from hyperlocal_spark.ingest.formats.advice import looks_like_a_value
from hyperlocal_spark.ingest.formats.fields import plain
from hyperlocal_spark.ingest.formats.guessing import is_address

SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 30
MAX_CELL_CHARACTERS = 100_000  # Within the csv module's limit.

type Names = frozenset[tuple[str, str]]  # Each plain name that marks a line as a header, with its field.


def find_header(texts: Sequence[str], separators: str, names: Names, required: tuple[str, ...]) -> tuple[str, int]:
    """The separator, and how many lines there are up to and including the header: 0 if there is none."""
    best = (False, 0, 0), max(separators, key=lambda separator: sum(text.count(separator) for text in texts)), 0
    for number, text in enumerate(texts[:MAX_TITLE_LINES], start=1):
        for separator in separators:
            if (likeness := _likeness_to_header(text, separator, names, required)) > best[0]:
                best = likeness, separator, number
        if best[0][0] or _is_data(text, best[1]):
            break
    return best[1:]


def _is_data(text: str, separator: str) -> bool:
    """A title may hold a date, but not an address beside it."""
    return any(is_address(cell.partition("/")[0]) for cell in cells_of(text, separator))


@lru_cache(maxsize=256)
def _likeness_to_header(text: str, separator: str, names: Names, required: tuple[str, ...]) -> tuple[bool, int, int]:
    """Whether it names the required fields, how many fields it names, and its cells; zeros for a title or data."""
    cells = cells_of(text, separator) if separator in text else []
    plain_cells = set(map(plain, cells))
    fields = {field for name, field in names if name in plain_cells}
    is_complete = fields >= set(required)
    if not is_complete and any(map(looks_like_a_value, cells)):
        return False, 0, 0
    return is_complete, len(fields), sum(map(bool, cells))


def cells_of(text: str, separator: str, escape: str | None = None) -> list[str]:
    reader = csv.reader([text[:MAX_CELL_CHARACTERS]], delimiter=separator, escapechar=escape, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]
