"""JSON text -> the wanted values, as text, because SSPs send numbers both with and without quotes."""

from collections.abc import Mapping, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType, StructField, StructType

from hyperlocal_spark.ingest.formats.fields import ColumnPath, parents
from hyperlocal_spark.ingest.formats.lines import UNPARSED, with_parsed
from hyperlocal_spark.ingest.formats.tables import Table, json_value
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.screening.values import Value

EMPTY_LIST = r"(?<=:)\s*\[\s*\]"  # PHP writes an empty object so.
RECORD, END = "hyperlocal_record", "hyperlocal_end"

Tree = dict[str, "Tree"]


class JsonParser:
    """Reads in two passes. Spark is slow to read a number as text, so the first expects `numbers` to have no quotes."""

    def __init__(self, wanted: Sequence[ColumnPath], numbers: Mapping[ColumnPath, DataType]) -> None:
        # A key inside an object that is wanted whole is taken from the object's text.
        self._outer = {path: next((parent for parent in parents(path) if parent in wanted), path) for path in wanted}
        self._numbers = numbers
        self._tree: Tree = {}
        for path in [*self._outer.values(), (UNPARSED,)]:
            reduce(lambda branch, key: branch.setdefault(key, {}), path, self._tree)

    def read_quickly(self, rows: DataFrame, text: Column) -> tuple[DataFrame, Column]:
        """The rows with one more column, and that column: null unless the text is just one object, as expected.

        `from_json` ignores what follows an object. Wrapping it in another makes that an error, and spares a search.
        """
        tree: Tree = {RECORD: self._tree, END: {}, UNPARSED: {}}
        types = {(RECORD, *path): kind for path, kind in self._numbers.items()}
        bare = F.when(text.endswith("}"), text).otherwise(F.rtrim(text, F.lit(", \t\r")))
        wrapped = F.when(text.startswith("{"), F.concat(F.lit(f'{{"{RECORD}":'), bare, F.lit(f',"{END}":""}}')))
        reading, name = (f"hyperlocal_{name}_{len(rows.columns)}" for name in ("reading", "quickly"))
        record, end, unparsed = (_reach(F.col(reading), tree, (key,)) for key in tree)
        rows = rows.withColumn(reading, _from_json(wrapped, tree, types))
        return rows.withColumn(name, F.when(end.isNotNull() & unparsed.isNull(), record)).drop(reading), F.col(name)

    def read_rest(self, rows: DataFrame, quickly: Column, text: Column) -> Table:
        """`text` is what the first pass could not read, and null in the other rows."""
        both = [f"hyperlocal_{name}_{len(rows.columns)}" for name in ("first", "again")]
        slowly = _from_json(F.regexp_replace(text, EMPTY_LIST, "null"), self._tree, {})
        parsed = with_parsed(rows, F.struct(quickly, slowly), both)

        def value(path: ColumnPath) -> Value:
            if (outer := self._outer[path]) != path:
                return json_value(value(outer).column, path[len(outer) :])
            first, again = (_reach(F.col(name), self._tree, path) for name in both)
            as_number = first if path in self._numbers else None
            return Value(F.coalesce(again, first.cast("string")), StringType(), as_number=as_number)

        unparsed = _reach(F.col(both[1]), self._tree, (UNPARSED,))
        malformed = F.when(unparsed.isNotNull(), Outcome.MALFORMED.value)
        return Table(parsed, {path: value(path) for path in self._outer}, malformed, unparsed)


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
