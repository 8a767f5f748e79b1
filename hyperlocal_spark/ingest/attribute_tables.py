"""Tables by block group, tract or county, as the Census Bureau, NHGIS and spreadsheets save them."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.geoids import CENSUS_SUFFIXES, census_of
from hyperlocal_spark.ingest.formats.fields import plain
from hyperlocal_spark.ingest.formats.headers import MAX_TITLE_LINES, SEPARATORS, cells_of, find_header
from hyperlocal_spark.ingest.ip_databases.ip_tables import read_parts

# Names in plain form, the surest first. Each may end in its census's last two digits.
WHOLE_IDS = (
    *("geoidfq", "affgeoid", "geoid", "gisjoin", "areaid", "censusblockgroup", "blockgroupid", "blockgroup", "cbg"),
    *("bg", "censustract", "tractid", "tract", "countyfips", "fips", "county", "id"),
)
ID_PARTS = (
    (2, ("statefp", "state")),
    (3, ("countyfp", "county")),
    (6, ("tractce", "tract")),
    (1, ("blkgrpce", "blockgroup")),
)
QUALIFIED = r"^(?:150|140|050)\w{2,4}US"  # The summary levels of block groups, tracts and counties.
GISJOIN = r"^G(\d\d)0(\d{3})0(\d{6,7})?$"  # NHGIS puts a zero after the state and the county.
AREA_ID = r"^(\d{4,5}|\d{10,12})$"  # Perhaps without its leading zero.
BUREAU_FILE = re.compile(r"(?:ACS[A-Z]+\dY|DECENNIAL[A-Z]+\d?)(20\d\d)(?!\d)", re.IGNORECASE)
# The Bureau's numbers and signs for an estimate that cannot be made or shown.
SENTINELS = [-111_111_111 * digit for digit in (2, 3, 5, 6, 8, 9)]
NO_VALUE = ("", "null", "nan", "n/a", "#n/a", "(x)")
NO_NUMBER = ("-", ".", "n", "na", "*", "**", "***", "*****", "median-", "median+")
NUMBER = r"^[-+]?(0|[1-9]\d*)?(\.\d+)?([eE][-+]?\d+)?$"  # A code with a leading zero, such as a ZIP code, is text.


@dataclass(frozen=True)
class AttributeTable:
    name: str
    ids: pl.Series  # Digits, or null for a row that names no block group, tract or county.
    values: pl.DataFrame
    census: int | None = None  # If the file states it.


def read_attribute_tables(path: str) -> Iterator[AttributeTable]:
    """From a CSV or Parquet file, or a zip of CSVs."""
    for name, content in read_parts(path):
        if "column-metadata" not in name.lower():
            try:
                rows, decimal_comma = (
                    (pl.read_parquet(content), False) if content[:4] == b"PAR1" else _read_csv(content, name)
                )
            except pl.exceptions.PolarsError:
                raise InputError(f"{name} is cut short or malformed. Check its quotes, or save it again.") from None
            yield _keyed(rows, name, decimal_comma)


def typed(values: pl.DataFrame, name: str, decimal_comma: bool = False) -> pl.DataFrame:
    """Text, flags, whole numbers and doubles, with nulls for the Bureau's sentinels."""
    if nested := [column for column, kind in values.schema.items() if kind.is_nested() or kind == pl.Binary]:
        raise InputError(f"{nested[0]} in {name} is not text or a number. Leave it out.")
    return pl.DataFrame([_typed(column, decimal_comma) for column in values])


def _typed(values: pl.Series, decimal_comma: bool) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    if not values.dtype.is_numeric():
        texts = values.cast(pl.String).str.strip_chars()
        texts = texts.set(texts.str.to_lowercase().is_in(NO_VALUE).fill_null(False), None)
        values = _as_numbers(texts, decimal_comma)
        if values.dtype == pl.String:
            return values
    values = (
        values.cast(pl.Int64, strict=False) if values.dtype.is_integer() else values.cast(pl.Float64).fill_nan(None)
    )
    return values.set(values.cast(pl.Float64).is_in(pl.Series(SENTINELS, dtype=pl.Float64)).fill_null(False), None)


def _as_numbers(texts: pl.Series, decimal_comma: bool) -> pl.Series:
    """Or as they are, unless all are numbers. An open-ended median, such as 250,000+, is its bound."""
    digits = texts.set(texts.str.to_lowercase().is_in(NO_NUMBER).fill_null(False), None).str.replace(r"(\d)[-+]$", "$1")
    has_commas = decimal_comma and digits.str.contains(r",(\d\d?|\d{4,})$").any()
    grouping = r"\." if has_commas else ","
    is_grouped = digits.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([.,]\d+)?$").fill_null(False)
    digits = digits.str.replace_all(grouping, "").zip_with(is_grouped, digits)
    digits = digits.str.replace(",", ".") if has_commas else digits
    numbers = digits.cast(pl.Float64 if digits.str.contains("[.eE]").any() else pl.Int64, strict=False)
    is_letter = digits.is_null().all() and texts.str.contains("[a-zA-Z]").any()  # Such as a flag that is always N.
    return (
        numbers if digits.str.contains(NUMBER).all() and numbers.count() == digits.count() and not is_letter else texts
    )


def _read_csv(content: bytes, name: str) -> tuple[pl.DataFrame, bool]:
    """The rows as text, and whether their numbers may have a decimal comma."""
    lines = io.StringIO(content.decode("utf-8-sig", "replace"), newline=None).read().split("\n", MAX_TITLE_LINES)
    names = frozenset((spelling, "id") for spelling in _spellings((*WHOLE_IDS, "countyfp")))
    separator, skipped = find_header(lines[:MAX_TITLE_LINES], SEPARATORS, names, ("id",))
    if "\0" in lines[0] or not skipped:
        raise _no_id(name)
    header = cells_of(lines[skipped - 1], separator)
    if twice := [cell for cell in header if cell and list(map(str.lower, header)).count(cell.lower()) > 1]:
        raise InputError(f"{name} has two columns named {twice[0]}. Rename or remove one.")
    rows = pl.read_csv("\n".join(lines[skipped - 1 :]).encode(), separator=separator, infer_schema=False)
    named = rows.select(pl.nth(position).alias(cell) for position, cell in enumerate(header) if cell)
    return named.filter(pl.any_horizontal(pl.all().str.strip_chars() != "")), separator != ","


def _keyed(rows: pl.DataFrame, name: str, decimal_comma: bool) -> AttributeTable:
    columns = {plain(column): column for column in rows.columns}
    candidates = [columns[spelling] for spelling in _spellings(WHOLE_IDS) if spelling in columns]
    parts = [
        (digits, columns[found[0]])
        for digits, names in ID_PARTS
        if (found := [n for n in _spellings(names) if n in columns])
    ]
    keys = [([column], _as_ids(rows[column])) for column in candidates]
    if [digits for digits, _ in parts[:2]] == [2, 3]:
        joined = pl.concat_str(_digits(rows[column]).str.zfill(digits) for digits, column in parts)
        # A tract's own code can pass for a county's whole id.
        keys = [each for each in keys if each[0][0] not in dict(parts).values()]
        keys.append(([column for _, column in parts], _as_ids(pl.select(joined).to_series())))
        keys += [([column], _as_ids(rows[column])) for column in candidates]
    used, ids = next((each for each in keys if each[1].count()), (None, None))
    if used is None or ids is None:
        raise _no_id(name)
    # The Bureau and NHGIS may put a row of labels under the header.
    start = int(not re.search(r"\d", str(rows[used[0]][0])))
    values = typed(rows.drop(used)[start:], name, decimal_comma)
    return AttributeTable(name, ids[start:], values, _stated_census(rows[start:], name, used[0]))


def _as_ids(column: pl.Series) -> pl.Series:
    return _digits(column).str.replace(QUALIFIED, "").str.replace(GISJOIN, "${1}${2}${3}").str.extract(AREA_ID)


def _digits(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().str.replace(r"\.0*$", "")


def _stated_census(rows: pl.DataFrame, name: str, id_column: str) -> int | None:
    if published := BUREAU_FILE.search(name):
        return census_of(int(published[1]))
    year = next((column for column in ("GEOGYEAR", "YEAR") if column in rows.columns), None)
    if "GISJOIN" in rows.columns and year and (last := re.search(r"(199|20\d)\d$", str(rows[year].first()))):
        return census_of(int(last[0]))
    return CENSUS_SUFFIXES.get(id_column[-2:])


def _spellings(names: tuple[str, ...]) -> list[str]:
    return [name + suffix for name in names for suffix in ("", *reversed(CENSUS_SUFFIXES))]


def _no_id(name: str) -> InputError:
    return InputError(
        f"{name} has no column of block groups, tracts or counties. Give a UTF-8 CSV or a Parquet file whose GEOID has "
        "their 12, 11 or 5 digits; a spreadsheet may have rounded them."
    )
