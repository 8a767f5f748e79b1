"""JSON Lines, flat or OpenRTB: finding the keys, and parsing the rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, LongType, StringType, StructField, StructType

from hyperlocal_spark.ingest.formats.fields import ColumnPath, envelopes_of
from hyperlocal_spark.ingest.formats.lines import LINE, UNPARSED, flaw, with_parsed, within_limit
from hyperlocal_spark.ingest.formats.tables import Table, Wanted, json_value
from hyperlocal_spark.ingest.screening.values import Value
from hyperlocal_spark.settings.logs import Source

MAX_KEY_DEPTH = 8
MAX_EXAMPLES = 200
NUMBER_TYPES = {frozenset({int}): LongType(), frozenset({float}): DoubleType(), frozenset({int, float}): DoubleType()}
READING, FIRST, AGAIN = "hyperlocal_reading", "hyperlocal_first", "hyperlocal_again"

Tree = dict[str, "Tree"]


@dataclass(frozen=True)
class JsonLines:
    """The layout of JSON files: the keys seen in their first lines."""

    format: ClassVar[str] = "json"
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

    def absorb(self, other: JsonLines) -> None:
        for path, examples in other.examples.items():
            known = self.examples.setdefault(path, [])
            known += examples[: MAX_EXAMPLES - len(known)]
            self.kinds.setdefault(path, set()).update(other.kinds[path])

    def parse(self, lines: DataFrame, wanted: Wanted) -> Table:
        """Every value comes as text, because SSPs send numbers both with and without quotes.

        Spark is slow to read a number as text. So those wanted as numbers, if the sample shows nothing else, are read
        as such, and a line on which that fails is read again.
        """
        tree: Tree = {}
        # A key inside an object that is wanted whole is taken from the object's text.
        outer = {path: next((parent for parent in _parents(path) if parent in wanted), path) for path in wanted}
        for path in [*outer.values(), (UNPARSED,)]:
            reduce(lambda branch, key: branch.setdefault(key, {}), path, tree)
        numeric = [path for path, as_number in wanted.items() if as_number]
        types = {path: kind for path in numeric if (kind := NUMBER_TYPES.get(frozenset(self.kinds.get(path, ()))))}
        if lines.sparkSession.conf.get("spark.sql.json.enablePartialResults") != "true":
            types = {}  # One number in quotes would blank the rest of the first reading.
        read = lines.where(_is_not_blank()).withColumn(READING, _from_json(within_limit(), tree, types))
        reread = _from_json(_reach(F.col(READING), tree, (UNPARSED,)), tree, {})
        rows = with_parsed(read, F.struct(READING, reread), [FIRST, AGAIN])

        def value(path: ColumnPath) -> Value:
            if outer[path] != path:
                return json_value(value(outer[path]).column, path[len(outer[path]) :])
            first, again = (_reach(F.col(reading), tree, path) for reading in (FIRST, AGAIN))
            if path not in types:
                return Value(first, StringType())
            return Value(F.coalesce(again, first.cast("string")), StringType(), as_number=first)

        unparsed = _reach(F.col(AGAIN), tree, (UNPARSED,))
        return Table(rows, {path: value(path) for path in wanted}, flaw(unparsed.isNotNull()), unparsed)


def find_layout(lines: Sequence[bytes], source: Source) -> JsonLines:
    examples: dict[ColumnPath, list[str]] = {}
    kinds: dict[ColumnPath, set[type]] = {}
    for line in lines:
        for path, value in _leaves(parse_object(line) or {}):
            examples.setdefault(path, []).extend([] if value in (None, "", []) else [str(value)])
            kinds.setdefault(path, set()).update([] if value is None else [type(value)])
    return JsonLines(frozenset(envelopes_of(examples, source)), examples, kinds)


def parse_object(line: bytes) -> dict[str, Any] | None:
    try:
        parsed = json.loads(line.decode(errors="replace").rstrip(", "), strict=False)
    except ValueError, RecursionError:
        return None
    return parsed if isinstance(parsed, dict) else None


def begins_with_several(head: bytes) -> bool:
    """Whether another object follows the first on its line, where Spark would pass over it."""
    text = head.decode(errors="replace").lstrip()
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(text)
    except ValueError, RecursionError:
        return False
    return text.startswith("{") and text[end:].lstrip(", \t").startswith("{")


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
