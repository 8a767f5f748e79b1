"""A request, or a part of one, that is stored as JSON text in a column or key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.formats import json_lines
from hyperlocal_spark.ingest.formats.consent_columns import has_telling_name
from hyperlocal_spark.ingest.formats.fields import ColumnPath, dotted, is_within
from hyperlocal_spark.ingest.formats.json_lines import JsonLines
from hyperlocal_spark.ingest.formats.layouts import Layout
from hyperlocal_spark.ingest.formats.lines import MAX_LINE_BYTES
from hyperlocal_spark.ingest.formats.tables import Table, Wanted
from hyperlocal_spark.ingest.screening.holders import as_text
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.screening.values import first_of, stated
from hyperlocal_spark.settings.logs import CONSENT_FIELDS, Source

MAX_TEXT_DEPTH = 2  # A request within an envelope within a message.


@dataclass(frozen=True)
class WithJsonText:
    """A layout, with the keys inside its columns of JSON text."""

    outer: Layout | WithJsonText
    inner: dict[ColumnPath, JsonLines]

    @property
    def format(self) -> str:
        return self.outer.format

    @property
    def is_sparse(self) -> bool:
        return self.outer.is_sparse or any(keys.envelopes for keys in self.inner.values())

    @cached_property
    def examples(self) -> dict[ColumnPath, list[str]]:
        """A whole request is known by its keys alone. Any other text is also searched for consent, as a holder."""
        requests = [column for column, keys in self.inner.items() if keys.envelopes]
        own = {column: values for column, values in self.outer.examples.items() if column not in requests}
        return own | {(*at, *key): values for at, keys in self.inner.items() for key, values in keys.examples.items()}

    def columns(self, expected: Sequence[ColumnPath]) -> list[ColumnPath]:
        outside = self.outer.columns([path for path in expected if not is_within(path, self.inner)])
        found = [column for column in outside if not is_within(column, self.inner)]
        for at, keys in self.inner.items():
            inside = [path[len(at) :] for path in expected if path[: len(at)] == at != path]
            found += [*([] if keys.envelopes else [at]), *((*at, *key) for key in keys.columns(inside))]
        return found

    def objects(self) -> set[ColumnPath]:
        return self.outer.objects() | {(*at, *key) for at, keys in self.inner.items() for key in keys.objects()}

    def objects_with_values(self) -> set[ColumnPath]:
        inside = {(*at, *key) for at, keys in self.inner.items() for key in keys.objects_with_values()}
        return (self.outer.objects_with_values() & self.examples.keys()) | inside

    def parse(self, rows: DataFrame, wanted: Wanted) -> Table:
        inside = {
            at: {path[len(at) :]: as_number for path, as_number in wanted.items() if path[: len(at)] == at != path}
            for at in self.inner
        }
        inside = {at: keys for at, keys in inside.items() if keys}
        outside = {path: as_number for path, as_number in wanted.items() if not is_within(path, inside)}
        table = self.outer.parse(rows, outside | dict.fromkeys(inside, False))
        for at, keys in inside.items():
            text = stated(as_text(table.values[at]))
            fits = F.octet_length(text) <= MAX_LINE_BYTES
            opened = self.inner[at].parse_text(table.rows, F.when(fits, text), keys)
            flaws = [table.flaw, F.when(~fits, Outcome.TOO_LONG.value), opened.flaw]
            table = replace(
                opened,
                values=table.values | {(*at, *key): value for key, value in opened.values.items()},
                flaw=first_of([flaw for flaw in flaws if flaw is not None], "int"),
                unparsed=first_of([text for text in (table.unparsed, opened.unparsed) if text is not None], "string"),
            )
        return table


def open_json_text(layout: Layout, source: Source) -> Layout | WithJsonText:
    opened: Layout | WithJsonText = layout
    tried: set[ColumnPath] = set()
    for _ in range(MAX_TEXT_DEPTH):
        texts = [column for column in opened.examples if column not in tried and _may_hold_fields(column, source)]
        inner = {column: keys for column in texts if (keys := _keys_in(column, opened)).examples}
        tried.update(texts)
        opened = WithJsonText(opened, inner) if inner else opened
    return opened


def _may_hold_fields(column: ColumnPath, source: Source) -> bool:
    """Not a field itself; nor `regs` or an `ext`, which are only searched, unless the settings reach into them."""
    named = {name.lower(): field for field, names in source.named.items() for name in names}
    whole = dotted(column).lower()
    is_reached = any(name.startswith(f"{whole}.") and field not in CONSENT_FIELDS for name, field in named.items())
    return is_reached or not (whole in named or has_telling_name(column))


def _keys_in(column: ColumnPath, layout: Layout | WithJsonText) -> JsonLines:
    texts = [text.encode(errors="replace") for text in layout.examples[column] if text.lstrip().startswith("{")]
    return json_lines.find_layout(texts, Source())
