"""Logs of one layout: their mapping, and their rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hyperlocal_spark.ingest.formats import consent_columns, leaks
from hyperlocal_spark.ingest.formats.advice import Examples
from hyperlocal_spark.ingest.formats.expressions import compute, keep_rows, named_by, with_own_names
from hyperlocal_spark.ingest.formats.fields import (
    NUMERIC,
    ColumnPath,
    Mapping,
    dotted,
    expected_columns,
    find_column,
    is_within,
    map_fields,
    parents,
)
from hyperlocal_spark.ingest.formats.guessing import are_integer_addresses, guess_columns, stated_values
from hyperlocal_spark.ingest.formats.json_text import WithJsonText, open_json_text
from hyperlocal_spark.ingest.formats.layouts import Layout
from hyperlocal_spark.ingest.formats.tables import Table, Typed, named
from hyperlocal_spark.ingest.screening.consent import HOLDERS, OBJECTS
from hyperlocal_spark.ingest.screening.holders import as_text, held, key_named
from hyperlocal_spark.ingest.screening.rows import screen
from hyperlocal_spark.ingest.screening.values import Value
from hyperlocal_spark.settings.logs import CONSENT_FIELDS, Consent, Source

PRIVATE_FIELDS = {
    "ip": leaks.ADDRESSES,
    **dict.fromkeys(("nuid", "user_id"), leaks.IDS),
    **dict.fromkeys(("lat", "lon"), leaks.COORDINATES),
}


@dataclass
class Batch:
    name: str  # Of the first file or the table, for messages.
    source: Source  # With the day in its filter.
    table: str  # Of the source's settings, for messages.
    stored_as: Layout
    rows: DataFrame  # Lines of text, or typed rows.
    partitions: Examples = field(default_factory=dict)  # The keys of `key=value` folders, with their values.
    layout: Layout | WithJsonText = field(init=False)
    seen: list[ColumnPath] = field(init=False)  # The columns that the schema, the header or the sample shows.
    mapping: Mapping = field(init=False)
    holders: list[ColumnPath] = field(init=False, default_factory=list)  # They are searched for consent keys.
    unread_consent: list[ColumnPath] = field(init=False)

    def __post_init__(self) -> None:
        if isinstance(self.stored_as, Typed):
            if self.source.filter:
                self.rows = keep_rows(self.rows, self.source.filter, f"{self.table}.filter")
            self.stored_as = self.stored_as.sampled(self.rows)
        self.layout = open_json_text(self.stored_as, self.source)
        self.seen = self._plain([*self.layout.columns(()), *self.partitions])
        mapping = map_fields(self._plain(self._columns()), self.seen, self.source, sparse=self.layout.is_sparse)
        replaced = self.source.expressions.keys() - CONSENT_FIELDS  # Mapping one consent column never hides another.
        self.mapping = {name: columns for name, columns in mapping.items() if name not in replaced}
        self.unread_consent = self._map_consent()

    @property
    def examples(self) -> Examples:
        return {**self.layout.examples, **self.partitions}

    def read(self, keep: Sequence[str], rules: Consent, day: date | None, margin: timedelta) -> DataFrame:
        """The screened rows. A column of `keep` that these logs lack is null."""
        kept, inside = self._find_kept(keep), self._consent_in_holders()
        numeric = {column for name in NUMERIC for column in self.mapping.get(name, ())} - {*kept.values()}
        columns = [*(column for column in self.mapped() if column not in inside), *self.holders, *kept.values()]
        table = self._parse({column: column in numeric for column in columns if column not in self.partitions})
        folders = {column: Value(named(column[0]), StringType()) for column in self.partitions}
        mark = "." if any("," in degrees for degrees in self.sample("lat")) else ","
        values = {column: replace(value, thousands_mark=mark) for column, value in table.values.items()} | folders
        extra = {name: values[kept[name]].column if name in kept else F.lit(None) for name in keep}
        fields = self._fields(values, inside)
        rows, computed = compute(table.rows, self.source.expressions, f"{self.table}.expressions")
        for name, value in computed.items():
            fields.setdefault(name, []).append(replace(value, is_integer_address=value.is_number))
        if table.unparsed is not None:  # The row is lost, but its opt-out still counts for its device.
            fields[HOLDERS].append(Value(table.unparsed, StringType()))
        return screen(rows, fields, extra, table.flaw, source=self.source, rules=rules, day=day, margin=margin)

    def seen_as(self, name: str) -> list[ColumnPath]:
        """The field's columns, less those that the logs only might have."""
        present = {*self.seen, *self.layout.objects(), *self._keyed_inside()}
        return [column for column in self.mapping.get(name, ()) if column in present or not self.layout.is_sparse]

    def has(self, name: str) -> bool:
        return name in self.source.expressions or bool(self.seen_as(name))

    def mapped(self) -> list[ColumnPath]:
        return [column for columns in self.mapping.values() for column in columns]

    def unused(self) -> list[ColumnPath]:
        read = [*self.mapped(), *self.holders]
        return [column for column in self.seen if not is_within(column, read)]

    def guess(self, fields: Sequence[str], but: Sequence[ColumnPath] = ()) -> dict[str, ColumnPath | None]:
        """For each field, the likeliest of the columns that nothing reads."""
        taken = [*but, *self.mapped(), *named_by(" ".join(self.source.expressions.values()), self.seen)]
        free = [column for column in self.seen if not is_within(column, taken) and column not in self.holders]
        return guess_columns(fields, free, self.examples, len(self.sample("lat")))

    def sample(self, name: str) -> list[str]:
        """The field's values in the first rows."""
        examples = self.examples
        return stated_values([value for column in self.mapping.get(name, ()) for value in examples.get(column, ())])

    def _parse(self, wanted: dict[ColumnPath, bool]) -> Table:
        """With the columns that the user's SQL names, which text has only once it is parsed."""
        sql = " ".join([self.source.filter or "", *self.source.expressions.values()])
        if isinstance(self.stored_as, Typed) or not sql.strip():
            return self.layout.parse(self.rows, wanted)
        columns = named_by(sql, self._plain(self.stored_as.columns(())))
        table = with_own_names(self.layout.parse(self.rows, dict.fromkeys(columns, False) | wanted), columns)
        if not self.source.filter:
            return table
        unreadable = F.lit(False) if table.flaw is None else table.flaw.isNotNull()  # No filter can judge it.
        return replace(table, rows=keep_rows(table.rows, self.source.filter, f"{self.table}.filter", unreadable))

    def _columns(self, named: Sequence[str] = ()) -> list[ColumnPath]:
        """Those that are seen, and those that some rows may have."""
        expected = expected_columns(self.source, self.layout.columns(()), named)
        return [*self.layout.columns(expected), *self.partitions]

    def _plain(self, columns: list[ColumnPath]) -> list[ColumnPath]:
        containers = self.layout.objects()
        return [column for column in columns if column not in containers and column != ("",)]

    def _map_consent(self) -> list[ColumnPath]:
        """Adds the consent that names alone do not find. Returns what looks like consent and is still not read."""
        self._add(consent_columns.wrapped_values(sorted(self.layout.objects()), self.mapping, self.source))
        unused = self._unused_examples()
        self._add(consent_columns.unmistakable_strings(unused, self.source))
        self.holders = [column for column in consent_columns.find_holders(unused) if column not in self.mapped()]
        self._add(consent_columns.mapped_inside(self.holders, self.source))
        unread = consent_columns.unread_consent(unused, self.holders, self.mapped(), self.source)
        sql = " ".join(self.source.expressions.get(name, "") for name in CONSENT_FIELDS)
        return [column for column in unread if not named_by(sql, [column])]

    def _add(self, found: Iterable[tuple[str, ColumnPath]]) -> None:
        for name, column in found:
            self.mapping[name] = list(dict.fromkeys([*self.mapping.get(name, ()), column]))

    def _unused_examples(self) -> Examples:
        """Sample values of each column that no field reads and that could bear on consent."""
        mapped, examples = self.mapped(), self.examples
        return {
            column: [value for value in examples.get(column, ()) if value]
            for column in [*self.unused(), *sorted(self.layout.objects_with_values())]
            if not is_within(column, mapped) and not self.source.is_irrelevant(dotted(column))
        }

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
        for column in self.mapping.get("ip", ()) if self.source.ips != "hashed" else ():
            is_integer = are_integer_addresses(self.examples.get(column, ()))
            values[column] = replace(values[column], is_integer_address=is_integer)
        fields = {
            name: [replace(values[c], inverted=self.source.inverts(name, dotted(c))) for c in columns if c in values]
            for name, columns in self.mapping.items()
        }
        objects = filter(consent_columns.must_be_object, self.holders)
        return fields | {HOLDERS: [values[c] for c in self.holders], OBJECTS: [values[c] for c in objects]}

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
        for name, what in PRIVATE_FIELDS.items():
            private += [(column, what) for column in named_by(self.source.expressions.get(name, ""), self.seen)]
        for name in keep:
            for column, what in private:
                if find_column(name, [*parents(column), column]):
                    raise leaks.refusal(name, what)
        # Only to spare the job: `enrich` looks at every value.
        examples = self.examples
        for name, column in kept.items():
            if content := leaks.leaking(
                pl.Series([value for value in examples.get(column, ()) if value], dtype=pl.String)
            ):
                raise leaks.refusal(name, content)
        return kept
