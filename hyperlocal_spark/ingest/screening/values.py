"""A log's values as text, numbers and flags. Each rule does only the work that the column's type needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, BooleanType, DataType, FractionalType, NumericType, StringType
from xxhash import xxh64_digest

# How exporters write a missing value, yes and no.
MISSING = ("", "null", "none", "nil", "nan", "na", "n/a", "#n/a", "\\n", "-", "undefined", "unknown")
TRUE = ("1", "1.0", "1.00", "1,0", "true", "t", "yes", "y", "on", "allowed", "granted", "authorized")
FALSE = ("0", "0.0", "0.00", "0,0", "false", "f", "no", "n", "off")
# Looking up each usual letter case is much cheaper than lower-casing every value.
MISSING_AS_WRITTEN = (
    "NaN",
    " ",
    *dict.fromkeys(case(w) for w in MISSING for case in (str.lower, str.upper, str.title)),
)
LONGEST_MISSING = max(map(len, MISSING))
XXHASH_SEED = 42  # That of Spark's xxhash64.


@dataclass(frozen=True)
class Value:
    column: Column
    type: DataType
    thousands_mark: str = ","  # A point, in files that write a decimal comma.
    as_number: Column | None = None  # Of text, in the rows where the reader has that already.
    inverted: bool = False  # Of a flag that is set to allow, and not to refuse.
    is_integer_address: bool = False  # Of an IP column whose whole numbers are IPv4 addresses.

    @property
    def is_text(self) -> bool:
        return isinstance(self.type, StringType)

    @property
    def is_number(self) -> bool:
        return isinstance(self.type, NumericType)


def xxhash64(content: bytes) -> int:
    """What Spark's xxhash64 gives for a text, so that a plan can match it without quoting it."""
    return int.from_bytes(xxh64_digest(content, XXHASH_SEED), signed=True)


def any_of(conditions: Iterable[Column]) -> Column:
    listed = list(conditions)
    return reduce(or_, listed) if listed else F.lit(False)


def first_of(columns: Sequence[Column], otherwise: str) -> Column:
    """The first that is not null; with no columns, a null of the type `otherwise`."""
    if len(columns) > 1:
        return F.coalesce(*columns)
    return columns[0] if columns else F.lit(None).cast(otherwise)


def merged(values: Sequence[Value]) -> list[Value]:
    """Columns of text as one, so that a conversion runs once however many spellings the field has."""
    if len(values) > 1 and all(value.is_text for value in values):
        return [Value(F.coalesce(*(value.column for value in values)), StringType(), as_number=values[0].as_number)]
    return list(values)


def text(value: Value) -> Column:
    if value.is_text:
        return value.column
    if isinstance(value.type, FractionalType):  # pandas stores whole numbers so when some are missing.
        return value.column.try_cast("decimal(38,0)").cast("string")
    if isinstance(value.type, BinaryType):
        digits = F.regexp_replace(F.lower(F.hex(value.column)), "^(.{8})(.{4})(.{4})(.{4})(.{12})$", "$1-$2-$3-$4-$5")
        return F.when(is_printable(value.column), value.column.cast("string")).otherwise(digits)
    return F.make_valid_utf8(value.column.cast("string"))


def is_printable(data: Column) -> Column:
    """Whether bytes are text. Other bytes are spelt in hexadecimal, and 16 of them as a UUID."""
    return F.is_valid_utf8(data.cast("string")) & ~data.cast("string").rlike(r"[\x00-\x08\x0e-\x1f]")


def trimmed(column: Column) -> Column:
    """Spark's trim copies the text even when it has nothing to remove."""
    return F.when(column.startswith(" ") | column.endswith(" "), F.trim(column)).otherwise(column)


def word(value: Value) -> Column:
    return F.lower(F.trim(text(value)))


def stated(column: Column) -> Column:
    """The text, or null where it only says that it is missing."""
    return F.when((F.octet_length(column) > LONGEST_MISSING) | ~column.isin(*MISSING_AS_WRITTEN), column)


def number(value: Value) -> Column:
    """A double, which may be NaN or infinite. A comma is a decimal point."""
    if value.is_number:
        return value.column.cast("double")
    # A failed cast costs an exception, so words are turned away first: signs and digits sort before letters.
    digits = text(value)
    read = F.when(digits.between(" !", ":"), F.replace(digits, F.lit(","), F.lit(".")).try_cast("double"))
    return read if value.as_number is None else F.coalesce(value.as_number.cast("double"), read)


def amount(value: Value) -> Column:
    """A `number` that may run to thousands."""
    if not value.is_text:
        return number(value)
    grouping = rf"(?<=\d)[{value.thousands_mark} '\u00a0\u202f](?=\d{{3}}(?!\d))"
    could_be_grouped = F.octet_length(value.column) > 4
    digits = F.when(could_be_grouped, F.regexp_replace(value.column, grouping, "")).otherwise(value.column)
    return number(replace(value, column=digits))


def is_set(value: Value) -> Column:
    """Whether a flag says anything but no: a refusal in an unknown form is still a refusal. May be null."""
    if isinstance(value.type, BooleanType):
        return value.column
    if isinstance(value.type, FractionalType):
        return (value.column != 0) & ~F.isnan(value.column)
    if value.is_number:
        return value.column != 0
    return F.when(text(value) != "0", ~word(value).isin(*FALSE, *MISSING))
