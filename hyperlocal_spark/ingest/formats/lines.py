"""What the two text formats share: one row to a line, parsed once."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.screening.outcomes import Outcome

MAX_LINE_BYTES = 1 << 20  # Bid requests are a few kilobytes.
# The reader holds no more of a line than this. It hands on the start of one that runs past the end of its split, and
# skips any other, so this is just over the largest split that Spark makes by default.
MAX_HELD_BYTES = 129 << 20
LINE = "hyperlocal_line"
UNPARSED = "hyperlocal_unparsed"
IS_TOO_LONG = "hyperlocal_too_long"


def within_limit() -> Column:
    """The line, or null if it is too long to be worth parsing."""
    return F.when(F.octet_length(LINE) <= MAX_LINE_BYTES, F.col(LINE))


def with_length(lines: DataFrame) -> DataFrame:
    return lines.withColumn(IS_TOO_LONG, F.octet_length(LINE) > MAX_LINE_BYTES)


def with_parsed(rows: DataFrame, parsed: Column, names: list[str]) -> DataFrame:
    """Adds the fields of the struct `parsed` under `names`.

    A generator is a wall to the optimiser, which would otherwise parse a line again for each filter, and judge
    it malformed or not by the columns that a query happens to select.
    """
    return rows.select("*", F.inline(F.array(parsed)).alias(*names))


def flaw(of_parsing: Column | None) -> Column:
    return F.when(F.col(IS_TOO_LONG), Outcome.TOO_LONG.value).otherwise(of_parsing)
