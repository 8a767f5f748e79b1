"""The user's own Spark SQL: fields that are expressions, and a source's filter."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.fields import ColumnPath
from hyperlocal_spark.ingest.formats.files import with_date
from hyperlocal_spark.ingest.formats.tables import Table
from hyperlocal_spark.ingest.screening.values import Value
from hyperlocal_spark.runtime.session import unless_set
from hyperlocal_spark.settings.destinations import DATE
from hyperlocal_spark.settings.logs import CONSENT_FIELDS

# A value that cannot be converted is then null, and its row is counted. Under ANSI rules it would stop the run.
LENIENT = {"spark.sql.ansi.enabled": "false"}


def named_by(sql: str, columns: Iterable[ColumnPath]) -> list[ColumnPath]:
    """The columns whose every name stands in `sql` as a word. A few too many do no harm."""

    def stands_in_sql(name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql, re.IGNORECASE))

    found = (column for column in columns if all(map(stands_in_sql, column)))
    return list({tuple(map(str.lower, column)): column for column in found}.values())  # SQL knows no letter case.


def filter_for(template: str | None, days: Sequence[date]) -> str | None:
    """SQL for the rows of any of the days."""
    if template and DATE.search(template) and not days:
        raise InputError("logs.filter holds {date}. Give --date.")
    return template and (" OR ".join(dict.fromkeys(f"({with_date(template, day)}\n)" for day in days)) or template)


def keep_rows(rows: DataFrame, sql: str, setting: str, sparing: Column | None = None) -> DataFrame:
    with _explaining(setting), unless_set(rows.sparkSession, LENIENT):
        return rows.where(F.expr(sql) if sparing is None else sparing | F.expr(sql))


def with_own_names(table: Table, columns: Sequence[ColumnPath]) -> Table:
    """Parsed text, with `columns` as a table would have them: nested keys as the fields of structs."""

    def nested(parent: ColumnPath) -> dict[str, Column]:
        paths = dict.fromkeys(column[: len(parent) + 1] for column in columns if column[: len(parent)] == parent)
        return {
            path[-1]: table.values[path].column
            if path in columns
            else F.struct(*(value.alias(name) for name, value in nested(path).items()))
            for path in paths
        }

    return replace(table, rows=table.rows.withColumns(nested(())))


def compute(rows: DataFrame, expressions: Mapping[str, str], setting: str) -> tuple[DataFrame, dict[str, Value]]:
    """The rows with a column for each field's expression. One of consent must not turn a refusal into a null."""
    values = {}
    for field, sql in expressions.items():
        name, mode = f"hyperlocal_{field}", {} if field in CONSENT_FIELDS else LENIENT
        with _explaining(f"{setting}.{field}"), unless_set(rows.sparkSession, mode):
            rows = rows.withColumn(name, F.expr(sql))
            values[field] = Value(F.col(name), rows.schema[name].dataType)
    return rows, values


@contextmanager
def _explaining(setting: str) -> Iterator[None]:
    """Spark's own message quotes the SQL, whose literals may be addresses."""
    try:
        yield
    except PySparkException as error:
        details = error.getMessageParameters() or {}
        unknown = details.get("objectName") or details.get("fieldName") or details.get("routineName")
        cause = f"there is no {unknown}" if unknown else error.getCondition()
        raise InputError(
            f"Spark cannot use {setting}: {cause}. Write Spark SQL over the columns that `hyperlocal check` lists."
        ) from None
