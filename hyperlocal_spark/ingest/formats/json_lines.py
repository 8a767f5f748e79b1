"""JSON Lines, flat or OpenRTB: finding the keys, and the records on each line."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, LongType

from hyperlocal_spark.ingest.formats.fields import ColumnPath, envelopes_of, parents
from hyperlocal_spark.ingest.formats.json_parser import JsonParser
from hyperlocal_spark.ingest.formats.lines import LINE, MAX_LINE_BYTES, flaw, with_length, within_limit
from hyperlocal_spark.ingest.formats.tables import Table, Wanted
from hyperlocal_spark.settings.logs import Source

MAX_KEY_DEPTH = 8
MAX_EXAMPLES = 200
NUMBER_TYPES = {frozenset({int}): LongType(), frozenset({float}): DoubleType(), frozenset({int, float}): DoubleType()}
MAX_RECORDS_SAMPLED = 100  # Of one line.


@dataclass(frozen=True)
class JsonLines:
    """The layout of JSON files: the keys seen in their first lines."""

    format: ClassVar[str] = "json"
    is_sparse: ClassVar[bool] = True  # Rows differ in their keys.
    envelopes: frozenset[str]  # Where the BidRequest lies; none in a flat log.
    examples: dict[ColumnPath, list[str]] = field(compare=False)
    kinds: dict[ColumnPath, set[type]] = field(compare=False)  # Of the values, as Python reads them.

    def columns(self, expected: Sequence[ColumnPath]) -> list[ColumnPath]:
        """The keys that were seen, and those of `expected` that later rows may have without contradicting them."""
        has_values = {path for path, examples in self.examples.items() if examples} - self.objects()
        possible = [path for path in expected if has_values.isdisjoint(parents(path))]
        paths = dict.fromkeys([*self.examples, *possible])
        objects = {parent for path in paths for parent in parents(path)}
        return [path for path in paths if path not in objects]

    def objects(self) -> set[ColumnPath]:
        """The keys under which some sampled row has an object."""
        return {parent for path in self.examples for parent in parents(path)}

    def objects_with_values(self) -> set[ColumnPath]:
        """Those that are text or a list in other rows."""
        return {path for path in self.objects() if self.kinds.get(path)}

    def absorb(self, other: JsonLines) -> None:
        for path, examples in other.examples.items():
            known = self.examples.setdefault(path, [])
            known += examples[: MAX_EXAMPLES - len(known)]
            self.kinds.setdefault(path, set()).update(other.kinds[path])

    def parse(self, lines: DataFrame, wanted: Wanted) -> Table:
        first_keys = {path[0] for path in self.examples if re.fullmatch("[A-Za-z_@]+", path[0])}
        parser = self._parser(wanted)
        rows, first = parser.read_quickly(lines.where(_is_not_blank()), within_limit())
        records = F.explode_outer(F.when(first.isNull(), _records(F.col(LINE), first_keys)))
        table = parser.read_rest(with_length(rows.withColumn(LINE, records)), first, within_limit())
        return replace(table, flaw=flaw(table.flaw))

    def parse_text(self, rows: DataFrame, text: Column, wanted: Wanted) -> Table:
        parser = self._parser(wanted)
        rows, first = parser.read_quickly(rows, text)
        return parser.read_rest(rows, first, F.when(first.isNull(), text))

    def _parser(self, wanted: Wanted) -> JsonParser:
        numeric = [path for path, as_number in wanted.items() if as_number]
        types = {path: kind for path in numeric if (kind := NUMBER_TYPES.get(frozenset(self.kinds.get(path, ()))))}
        return JsonParser(list(wanted), types)


def find_layout(lines: Sequence[bytes], source: Source) -> JsonLines:
    examples: dict[ColumnPath, list[str]] = {}
    kinds: dict[ColumnPath, set[type]] = {}
    for record in (record for line in lines for record in parse_objects(line)):
        for path, value in _leaves(record):
            examples.setdefault(path, []).extend([] if value in (None, "", []) else [str(value)])
            kinds.setdefault(path, set()).update([] if value in (None, []) else [type(value)])
    return JsonLines(frozenset(envelopes_of(examples, source)), examples, kinds)


def parse_objects(line: bytes) -> list[dict[str, Any]]:
    """The first objects of a line that begins with one."""
    text, found = line.decode(errors="replace").lstrip(), list[dict[str, Any]]()
    with suppress(ValueError, RecursionError):
        while text.startswith("{") and len(found) < MAX_RECORDS_SAMPLED:
            record, end = json.JSONDecoder(strict=False).raw_decode(text)
            found.append(record)
            text = text[end:].lstrip(", \t")
    return found


def _records(line: Column, first_keys: set[str]) -> Column:
    """The objects on a line, of which `from_json` would read only the first.

    Lists of objects are common within a request, so after a comma only a key that records have is a sign of another.
    """
    keys = "|".join(sorted(first_keys))
    after_brace = rf'\s*+(?:(?=\{{)|,\s*+(?=\{{\s*+"(?:{keys})"))'
    bare = F.btrim(line, F.lit("[], \t\r"))
    listed = F.concat(F.lit("["), F.regexp_replace(bare, r"\}\s*\{", "},{"), F.lit("]"))
    parsed = F.from_json(listed, "array<string>", {"allowUnquotedControlChars": "true"})
    pieces = F.split(bare, rf"(?<=\}}){after_brace}")  # Of a line that is too long to parse whole, or is cut short.
    several = F.coalesce(F.when(F.octet_length(line) <= MAX_LINE_BYTES, parsed), pieces)
    return F.when(line.rlike(rf"\}}{after_brace}"), several).otherwise(F.array(line))


def _leaves(node: dict[str, Any], parent: ColumnPath = ()) -> Iterator[tuple[ColumnPath, Any]]:
    for key, value in node.items():
        if not isinstance(value, dict):
            yield (*parent, key), json.dumps(value) if value and isinstance(value, list) else value
        elif len(parent) < MAX_KEY_DEPTH:
            yield from _leaves(value, (*parent, key))


def _is_not_blank() -> Column:
    line = F.col(LINE)
    return line.startswith("{") | line.rlike(r"\S")
