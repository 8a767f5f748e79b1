"""Logs of one layout: their mapping, the checks on it, and their rows."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats import consent_columns, leaks
from hyperlocal_spark.ingest.formats.advice import (
    COMPACT_TIME,
    MAX_NAMES_LISTED,
    READABLE_DEGREES,
    READABLE_TIME,
    Examples,
    config_lines,
    likely_column,
    listed,
    shape,
    shown,
)
from hyperlocal_spark.ingest.formats.fields import (
    NUMERIC,
    REQUIRED,
    ColumnPath,
    Mapping,
    dotted,
    envelopes_of,
    expected_columns,
    find_column,
    is_within,
    map_fields,
)
from hyperlocal_spark.ingest.formats.json_lines import JsonLines
from hyperlocal_spark.ingest.formats.layouts import Layout
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.formats.tables import Typed, named, reach
from hyperlocal_spark.ingest.screening.consent import HOLDERS, OBJECTS
from hyperlocal_spark.ingest.screening.holders import as_text, held, key_named
from hyperlocal_spark.ingest.screening.rows import screen
from hyperlocal_spark.ingest.screening.times import require_valid_pattern
from hyperlocal_spark.ingest.screening.values import MISSING, Value
from hyperlocal_spark.settings.logs import CONSENT_FIELDS, INVERTED, Consent, Source

EXAMPLE_ROWS = 1000
PRIVATE_FIELDS = {
    "ip": leaks.ADDRESSES,
    **dict.fromkeys(("nuid", "user_id"), leaks.IDS),
    **dict.fromkeys(("lat", "lon"), leaks.COORDINATES),
}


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
    holders: list[ColumnPath] = field(init=False, default_factory=list)  # They are searched for consent keys.

    def __post_init__(self) -> None:
        self.seen = self._plain([*self.layout.columns(()), *((key,) for key in self.partition_keys)])
        self.mapping = self._map(self.source)
        unread = self._map_consent()
        self._require_fields()
        self._require_readable_times()
        self._require_readable_degrees()
        self._require_consent_read(unread)

    def read(self, keep: Sequence[str], rules: Consent, day: date | None, margin: timedelta) -> DataFrame:
        """The screened rows. A column of `keep` that these logs lack is null."""
        kept, inside = self._find_kept(keep), self._consent_in_holders()
        folders = {(key,): Value(named(key), StringType()) for key in self.partition_keys}
        numeric = {column for name in NUMERIC for column in self.mapping.get(name, ())} - {*kept.values()}
        columns = [*(column for column in self._mapped() if column not in inside), *self.holders, *kept.values()]
        table = self.layout.parse(self.rows, {column: column in numeric for column in columns if column not in folders})
        mark = "." if any("," in degrees for degrees in self._sample("lat")) else ","
        values = {column: replace(value, thousands_mark=mark) for column, value in table.values.items()} | folders
        extra = {name: values[kept[name]].column if name in kept else F.lit(None) for name in keep}
        fields = self._fields(values, inside)
        if table.unparsed is not None:  # The row is lost, but its opt-out still counts for its device.
            fields[HOLDERS].append(Value(table.unparsed, StringType()))
        return screen(table.rows, fields, extra, table.flaw, source=self.source, rules=rules, day=day, margin=margin)

    def seen_as(self, name: str) -> list[ColumnPath]:
        """The field's columns, less those that the logs only might have."""
        present = {*self.seen, *self.layout.objects(), *self._keyed_inside()}
        return [column for column in self.mapping.get(name, ()) if column in present or isinstance(self.layout, Typed)]

    def unused(self) -> list[ColumnPath]:
        read = [*self._mapped(), *self.holders]
        return [column for column in self.seen if not is_within(column, read)]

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
        containers = self.layout.objects() if isinstance(self.layout, Typed) else ()
        return [column for column in columns if column not in containers and column != ("",)]

    def _map(self, source: Source) -> Mapping:
        return map_fields(self._plain(self._columns()), self.seen, source, sparse=isinstance(self.layout, JsonLines))

    def _mapped(self) -> list[ColumnPath]:
        return [column for columns in self.mapping.values() for column in columns]

    def _map_consent(self) -> list[ColumnPath]:
        """Adds the consent that names alone do not find. Returns what looks like consent and is still not read."""
        self._add(consent_columns.wrapped_values(sorted(self.layout.objects()), self.mapping, self.source))
        unused = self._unused_examples()
        self._add(consent_columns.unmistakable_strings(unused, self.source))
        self.holders = [column for column in consent_columns.find_holders(unused) if column not in self._mapped()]
        self._add(consent_columns.mapped_inside(self.holders, self.source))
        return consent_columns.unread_consent(unused, self.holders, self._mapped(), self.source)

    def _add(self, found: Iterable[tuple[str, ColumnPath]]) -> None:
        for name, column in found:
            self.mapping[name] = list(dict.fromkeys([*self.mapping.get(name, ()), column]))

    def _unused_examples(self) -> Examples:
        """Sample values of each column that no field reads and that could bear on consent."""
        columns = self.unused()
        if isinstance(self.layout, JsonLines):  # An object in some rows, and text or a list in others.
            mixed = [path for path in sorted(self.layout.objects()) if self.layout.kinds.get(path)]
            columns += filter(consent_columns.is_named_holder, mixed)
        if isinstance(self.layout, Typed):
            named_so = [column for column in columns if consent_columns.has_telling_name(column)]
            columns = [*self.layout.may_hold_text(), *named_so]
        mapped = self._mapped()
        columns = [c for c in columns if not is_within(c, mapped) and not self.source.is_irrelevant(dotted(c))]
        examples = self._examples(columns)
        return {column: [value for value in examples.get(column, ()) if value] for column in columns}

    def _consent_in_holders(self) -> dict[ColumnPath, ColumnPath]:
        """Each mapped consent column that lies inside a holder, with that holder."""
        columns = [column for name in CONSENT_FIELDS for column in self.mapping.get(name, ())]
        return {column: holder for column in columns for holder in self.holders if is_within(column, [holder])}

    def _keyed_inside(self) -> dict[ColumnPath, ColumnPath]:
        """Those of them that need a search of their own, having no usual name."""
        inside = self._consent_in_holders().items()
        return {column: holder for column, holder in inside if not consent_columns.is_found_by_search(column, holder)}

    def _fields(self, values: dict[ColumnPath, Value], inside: dict[ColumnPath, ColumnPath]) -> dict[str, list[Value]]:
        """Each field's values. The usual names inside a holder are left to the search of all holders."""
        values = {column: value for column, value in values.items() if column not in inside}
        for column, holder in self._keyed_inside().items():
            values[column] = held(as_text(values[holder]), key_named(column[-1]))
        fields = {
            name: [replace(values[c], inverted=self.source.inverts(name, dotted(c))) for c in columns if c in values]
            for name, columns in self.mapping.items()
        }
        objects = filter(consent_columns.must_be_object, self.holders)
        return fields | {HOLDERS: [values[c] for c in self.holders], OBJECTS: [values[c] for c in objects]}

    def _examples(self, columns: Sequence[ColumnPath]) -> Examples:
        if not isinstance(self.layout, Typed) or not columns:
            return self.layout.examples
        values = [reach(self.rows.schema, column) for column in columns]
        texts = [value.column.cast("string") if value.is_number else as_text(value) for value in values]
        with reading_logs(self.rows.sparkSession):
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
        private = [
            (column, what)
            for found in (self.mapping, by_name)
            for name, what in PRIVATE_FIELDS.items()
            for column in found.get(name, ())
        ]
        for name in keep:
            for column, what in private:
                if find_column(name, [column[:depth] for depth in range(1, len(column) + 1)]):
                    raise leaks.refusal(name, what)
        # Only to spare the job: `enrich` looks at every value.
        examples = self._examples(list(kept.values()))
        for name, column in kept.items():
            if content := leaks.leaking(
                pl.Series([value for value in examples.get(column, ()) if value], dtype=pl.String)
            ):
                raise leaks.refusal(name, content)
        return kept

    def _require_consent_read(self, unread: Sequence[ColumnPath]) -> None:
        if not unread:
            return
        first, names = (
            json.dumps(shown(*unread[0])),
            json.dumps([shown(*column) for column in unread[:MAX_NAMES_LISTED]]),
        )
        raise InputError(
            f"{self.name} has columns that look like consent and are not read: {listed(unread)}. "
            "Map each in the config, or declare that it holds no one's choice:\n\n"
            f"[{self.table}.fields]\n"
            f"lmt = {first}  # if it is set to refuse\n"
            f'lmt = "{INVERTED}{first[1:]}  # or, if it is set to allow\n\n'
            f"[{self.table}]\nnot_consent = {names}"
        )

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
        if times and self.source.time_unit == "auto" and all(map(COMPACT_TIME.fullmatch, times)):
            raise InputError(
                f"The times in {self.name} could be epoch numbers or dates with no punctuation. Say which, by "
                f'{self.table}.time_pattern = "{"yyyyMMddHHmmssSSS"[: len(times[0])]}" or by {self.table}.time_unit.'
            )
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
