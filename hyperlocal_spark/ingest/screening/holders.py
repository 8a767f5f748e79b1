"""Consent values in an unexpected shape: wrapped, or held in JSON text, a list or a map."""

import re
from collections.abc import Iterable, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, MapType, StringType, StructType

from hyperlocal_spark.ingest.formats.fields import spellings
from hyperlocal_spark.ingest.screening.values import MISSING, Value, text
from hyperlocal_spark.settings.logs import CONSENT_FIELDS

# The keys under which Avro, Protobuf and Parquet put a value that may have several types.
WRAPPER = r"int|long|float|double|boolean|string|array|value|member\d"
WRAPPING = rf"""\b(?:{WRAPPER})\\*["']?\s*[:=]|[\[\]{{}}"'\\]"""
# These hold in Java and in Python. Quotes may be escaped any number of times, and a comma follows the key of an entry.
AFTER_KEY = r"""(?:\\*["']?\s*[:=]|\\*["']\s*,)\s*"""
VALUE = r"(\{[^{}]*\}|\[[^\]]*\]|[^,;&}\]]*)"


def keys_of(fields: Iterable[str]) -> str:
    """A pattern for the fields' usual names."""
    names = "|".join(name.replace("_", "_?") for field in fields for name in spellings(field))
    return rf"(?i)(?<!\w)(?:(?:is|has|iab|regs|ext|device|user)_?)*(?:{names})(?:_?(?:applies|string|flag))?"


def key_named(name: str) -> str:
    return rf"(?i)(?<!\w){re.escape(name)}"


ANY_KEY = keys_of(CONSENT_FIELDS)


def as_text(value: Value) -> Column:
    return F.to_json(value.column) if isinstance(value.type, ArrayType | MapType | StructType) else text(value)


def unwrapped(value: Value) -> Column:
    """`1` of `{"int":1}`, `[1]` or `"1"`. Of any other shape, enough is left to be no known value."""
    return F.trim(F.regexp_replace(as_text(value), WRAPPING, ""))


def consent_pairs(holders: Sequence[Value]) -> Column:
    """Just the holders' consent keys with their values, to be searched for each field. Null if all are null."""
    texts = list(map(as_text, holders))
    pairs = F.regexp_extract_all(F.concat_ws(",", *texts), F.lit(ANY_KEY + AFTER_KEY + VALUE), 0)
    return F.when(F.coalesce(*texts).isNotNull(), F.array_join(pairs, ","))


def held(holder: Column, key: str) -> Value:
    """The values of the pattern `key`, at any depth. Those that differ have spaces between, and so fail closed."""
    found = F.regexp_extract_all(holder, F.lit(key + AFTER_KEY + VALUE), 1)
    return Value(F.array_join(F.array_except(found, F.array(F.lit("null"), F.lit('""'))), " "), StringType())


def is_unreadable(holder: Value) -> Column:
    """Whether what should be an object is cut short, is something else, or names a field with no value after it."""
    content = as_text(holder)
    is_object = content.rlike(r"(?s)^[^\w{]*+\{.*\}\W*+$") & ~content.rlike(ANY_KEY + r"""\\*["']\s*\}""")
    return ~is_object & ~F.lower(unwrapped(holder)).isin(*MISSING)
