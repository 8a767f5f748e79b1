"""JSON Lines, flat or OpenRTB: finding the keys, and parsing the rows."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, LongType, StringType, StructField, StructType

from hyperlocal_spark.ingest.formats.fields import ColumnPath, envelopes_of
from hyperlocal_spark.ingest.formats.lines import (
    LINE,
    MAX_LINE_BYTES,
    UNPARSED,
    flaw,
    with_length,
    with_parsed,
    within_limit,
)
from hyperlocal_spark.ingest.formats.tables import Table, Wanted, json_value
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.screening.values import Value
from hyperlocal_spark.settings.logs import Source

MAX_KEY_DEPTH = 8
MAX_EXAMPLES = 200
NUMBER_TYPES = {frozenset({int}): LongType(), frozenset({float}): DoubleType(), frozenset({int, float}): DoubleType()}
MAX_RECORDS_SAMPLED = 100  # Of one line.
EMPTY_LIST = r"(?<=:)\s*\[\s*\]"  # PHP writes an empty object so.

Tree = dict[str, "Tree"]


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
        possible = [path for path in expected if has_values.isdisjoint(_parents(path))]
        paths = dict.fromkeys([*self.examples, *possible])
        objects = {parent for path in paths for parent in _parents(path)}
        return [path for path in paths if path not in objects]

    def objects(self) -> set[ColumnPath]:
        """The keys under which some sampled row has an object."""
        return {parent for path in self.examples for parent in _parents(path)}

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
        records = lines.where(_is_not_blank()).withColumn(LINE, F.explode(_records(F.col(LINE), first_keys)))
        table = self.parse_text(with_length(records), within_limit(), wanted)
        return replace(table, flaw=flaw(table.flaw))

    def parse_text(self, rows: DataFrame, text: Column, wanted: Wanted) -> Table:
        """Every value comes as text, because SSPs send numbers both with and without quotes.

        Spark is slow to read a number as text. So those wanted as numbers, if the sample shows nothing else, are read
        as such, and a text on which that fails is read again.
        """
        tree: Tree = {}
        # A key inside an object that is wanted whole is taken from the object's text.
        outer = {path: next((parent for parent in _parents(path) if parent in wanted), path) for path in wanted}
        for path in [*outer.values(), (UNPARSED,)]:
            reduce(lambda branch, key: branch.setdefault(key, {}), path, tree)
        numeric = [path for path, as_number in wanted.items() if as_number]
        types = {path: kind for path in numeric if (kind := NUMBER_TYPES.get(frozenset(self.kinds.get(path, ()))))}
        if rows.sparkSession.conf.get("spark.sql.json.enablePartialResults") != "true":
            types = {}  # One number in quotes would blank the rest of the first reading.
        reading, *both = (f"hyperlocal_{name}_{len(rows.columns)}" for name in ("reading", "first", "again"))
        failed = F.regexp_replace(_reach(F.col(reading), tree, (UNPARSED,)), EMPTY_LIST, "null")
        read = rows.withColumn(reading, _from_json(text, tree, types))
        parsed = with_parsed(read, F.struct(reading, _from_json(failed, tree, {})), both)

        def value(path: ColumnPath) -> Value:
            if outer[path] != path:
                return json_value(value(outer[path]).column, path[len(outer[path]) :])
            first, again = (_reach(F.col(name), tree, path) for name in both)
            as_number = first if path in types else None
            return Value(F.coalesce(again, first.cast("string")), StringType(), as_number=as_number)

        unparsed = _reach(F.col(both[1]), tree, (UNPARSED,))
        malformed = F.when(unparsed.isNotNull(), Outcome.MALFORMED.value)
        return Table(parsed, {path: value(path) for path in wanted}, malformed, unparsed)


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


def _parents(path: ColumnPath) -> list[ColumnPath]:
    return [path[:length] for length in range(1, len(path))]


def _is_not_blank() -> Column:
    line = F.col(LINE)
    return line.startswith("{") | line.rlike(r"\S")


def _from_json(line: Column, tree: Tree, types: Mapping[ColumnPath, DataType]) -> Column:
    """A line that does not fit is left whole under `UNPARSED`."""

    def schema(branch: Tree, parent: ColumnPath, by_position: bool) -> StructType:
        return StructType(
            [
                StructField(
                    f"_{at}" if by_position else key,
                    schema(sub, (*parent, key), by_position) if sub else types.get((*parent, key), StringType()),
                )
                for at, (key, sub) in enumerate(branch.items())
            ]
        )

    options = {"columnNameOfCorruptRecord": UNPARSED, "allowUnquotedControlChars": "true"}
    parsed = F.from_json(line, schema(tree, (), by_position=False), options)
    return parsed.cast(schema(tree, (), by_position=True)) if _has_case_twins(tree) else parsed


def _has_case_twins(tree: Tree) -> bool:
    """JSON tells `lmt` from `LMT`, and Spark's field names do not."""
    return len(set(map(str.lower, tree))) < len(tree) or any(map(_has_case_twins, tree.values()))


def _reach(column: Column, tree: Tree, path: ColumnPath) -> Column:
    by_position, branch = _has_case_twins(tree), tree
    for key in path:
        column, branch = column[f"_{list(branch).index(key)}" if by_position else key], branch[key]
    return column
