"""Logs of one layout: their mapping, the checks on it, and their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.advice import (
    READABLE_DEGREES,
    READABLE_TIME,
    Examples,
    config_lines,
    likely_column,
    listed,
    shape,
    shown,
    values_fit,
)
from hyperlocal_spark.ingest.failures import reading_logs
from hyperlocal_spark.ingest.fields import (
    IDENTIFYING,
    NUMERIC,
    REQUIRED,
    ColumnPath,
    Mapping,
    envelopes_of,
    expected_columns,
    find_column,
    map_fields,
)
from hyperlocal_spark.ingest.json_lines import JsonLines
from hyperlocal_spark.ingest.layouts import Layout
from hyperlocal_spark.ingest.screening import screen
from hyperlocal_spark.ingest.tables import Typed, named, reach
from hyperlocal_spark.ingest.times import require_valid_pattern
from hyperlocal_spark.ingest.values import MISSING, Value
from hyperlocal_spark.settings.logs import Consent, Source

EXAMPLE_ROWS = 100


def would_leak(name: str) -> InputError:
    return InputError(f"--keep {name} would copy raw IPs or device ids. Leave it out and join on request_id.")


@dataclass
class Batch:
    """Raises InputError unless the logs can be mapped."""

    name: str  # Of the first file, for messages.
    source: Source
    table: str  # Of the source's settings, for messages.
    layout: Layout
    rows: DataFrame  # Lines of text, or typed rows.
    partition_keys: tuple[str, ...] = ()
    seen: list[ColumnPath] = field(init=False)  # The columns that the schema, the header or the sample shows.
    mapping: Mapping = field(init=False)

    def __post_init__(self) -> None:
        self.seen = self._plain([*self.layout.columns(()), *((key,) for key in self.partition_keys)])
        self.mapping = self._map(self.source)
        self._map_consent_by_value()
        self._require_fields()
        self._require_readable_times()
        self._require_readable_degrees()

    def read(self, keep: Sequence[str], rules: Consent, day: date | None, margin: timedelta) -> DataFrame:
        """The screened rows. A column of `keep` that these logs lack is null."""
        kept = self._find_kept(keep)
        folders = {(key,): Value(named(key), StringType()) for key in self.partition_keys}
        numeric = {column for name in NUMERIC for column in self.mapping.get(name, ())} - {*kept.values()}
        wanted = {column: column in numeric for column in [*self._mapped(), *kept.values()] if column not in folders}
        table = self.layout.parse(self.rows, wanted)
        mark = "." if any("," in degrees for degrees in self._sample("lat")) else ","
        values = {column: replace(value, thousands_mark=mark) for column, value in table.values.items()} | folders
        fields = {name: [values[column] for column in columns] for name, columns in self.mapping.items()}
        extra = {name: values[kept[name]].column if name in kept else F.lit(None) for name in keep}
        return screen(table.rows, fields, extra, table.flaw, source=self.source, rules=rules, day=day, margin=margin)

    def seen_as(self, name: str) -> list[ColumnPath]:
        """The field's columns, less those that the logs only might have."""
        return [
            column for column in self.mapping.get(name, ()) if column in self.seen or isinstance(self.layout, Typed)
        ]

    def unused(self) -> list[ColumnPath]:
        mapped = self._mapped()
        return [column for column in self.seen if column not in mapped]

    def guess(self, fields: Sequence[str]) -> dict[str, ColumnPath | None]:
        """For each field, the likeliest of the columns that no field reads."""
        free, guesses = self.unused(), {}
        examples = self._examples(free)
        for name in fields:
            guesses[name] = likely_column(name, free, examples)
            free = [column for column in free if column != guesses[name]]
        return guesses

    def _columns(self, named: Sequence[str] = ()) -> list[ColumnPath]:
        """Those that are seen, and those that some rows may have."""
        expected = expected_columns(self.source, self.layout.columns(()), named)
        return [*self.layout.columns(expected), *((key,) for key in self.partition_keys)]

    def _plain(self, columns: list[ColumnPath]) -> list[ColumnPath]:
        containers = self.layout.containers() if isinstance(self.layout, Typed) else ()
        return [column for column in columns if column not in containers and column != ("",)]

    def _map(self, source: Source) -> Mapping:
        return map_fields(self._plain(self._columns()), self.seen, source, sparse=isinstance(self.layout, JsonLines))

    def _mapped(self) -> list[ColumnPath]:
        return [column for columns in self.mapping.values() for column in columns]

    def _map_consent_by_value(self) -> None:
        """These strings are unmistakable under any column name."""
        for column in self.unused():
            for name in ("us_privacy", "gpp"):
                if self.source.fields.get(name) != () and values_fit(name, self.layout.examples.get(column, ())):
                    self.mapping.setdefault(name, []).append(column)

    def _examples(self, columns: Sequence[ColumnPath]) -> Examples:
        if not isinstance(self.layout, Typed) or not columns:
            return self.layout.examples
        texts = [reach(self.rows.schema, column).column.cast("string") for column in columns]
        with reading_logs():
            rows = self.rows.select(*texts).take(EXAMPLE_ROWS)
        return {column: [row[position] or "" for row in rows] for position, column in enumerate(columns)}

    def _sample(self, name: str) -> list[str]:
        """The field's values in the first lines of text files."""
        values = (value for column in self.mapping.get(name, ()) for value in self.layout.examples.get(column, ()))
        return [value.strip() for value in values if value.strip().lower() not in MISSING]

    def _find_kept(self, keep: Sequence[str]) -> dict[str, ColumnPath]:
        if not keep:
            return {}
        columns = self._columns(keep)
        kept = {name: column for name in keep for column in find_column(name, columns)[:1]}
        # A column is no safer for being passed over by the settings, or by the mapping.
        by_name = map_fields(columns, (), Source(request=self.source.request))
        identifying = [
            column for found in (self.mapping, by_name) for name in IDENTIFYING for column in found.get(name, ())
        ]
        for name in keep:
            if any(
                find_column(name, [column[:depth] for depth in range(1, len(column) + 1)]) for column in identifying
            ):
                raise would_leak(name)
        return kept

    def _require_fields(self) -> None:
        if twice := [column for column in self._mapped() if self.seen.count(column) > 1]:
            raise InputError(f"{self.name} has two columns named {shown(*twice[0])}. Rename or remove one.")
        chosen = [name for name, columns in self.source.fields.items() if columns]
        missing = [name for name in dict.fromkeys([*REQUIRED, *chosen]) if not self._has(name)]
        if not missing:
            return
        has_header = not all(column[0].isdigit() for column in self.seen)
        found = f"Its columns are {listed(self.seen)}." if has_header else "It has no header, so map it by position."
        wanted = [*missing, *(name for name in ("nuid", "lat", "lon") if name not in missing and not self._has(name))]
        guesses = {name: column for name, column in self.guess(wanted).items() if column or name in missing}
        raise InputError(
            f"{self.name} has no column for {' or '.join(missing)}. {found} "
            f"Add to the config:\n\n{config_lines(guesses, self.table)}"
        )

    def _has(self, name: str) -> bool:
        if not isinstance(self.layout, JsonLines):
            return name in self.mapping
        # JSON may have any key in rows that were not sampled, but a log does not lack its time or IP for long.
        is_optional = name not in REQUIRED and name in self.source.fields
        is_standard = name == "ip" and name not in self.source.fields and bool(envelopes_of(self.seen, Source()))
        return name in self.mapping and (bool(self.seen_as(name)) or is_optional or is_standard or not self.seen)

    def _require_readable_times(self) -> None:
        if self.source.time_pattern:
            require_valid_pattern(self.rows.sparkSession, self.source.time_pattern)
            return
        times = self._sample("ts")
        if len(times) > 1 and not any(map(READABLE_TIME.fullmatch, times)):
            raise InputError(
                f"The times in {self.name} are written like {shape(times[0])}, which is neither ISO 8601 nor an epoch "
                f'number. Say how to read them, such as {self.table}.time_pattern = "M/d/yyyy H:mm:ss".'
            )

    def _require_readable_degrees(self) -> None:
        for name in ("lat", "lon"):
            degrees = [value for value in self._sample(name) if any(map(str.isdigit, value))]
            if len(degrees) > 1 and not any(map(READABLE_DEGREES.fullmatch, degrees)):
                raise InputError(
                    f"{name} in {self.name} is written like {shape(degrees[0])}. Write a plain number, as -74.25."
                )
