"""CSV and TSV: their layout, and parsing their rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hyperlocal_spark.ingest.formats.fields import REQUIRED, ColumnPath, header_names
from hyperlocal_spark.ingest.formats.headers import MAX_TITLE_LINES, SEPARATORS, cells_of, find_header
from hyperlocal_spark.ingest.formats.lines import LINE, UNPARSED, flaw, with_length, with_parsed, within_limit
from hyperlocal_spark.ingest.formats.tables import Table, Wanted
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.screening.values import Value, xxhash64
from hyperlocal_spark.settings.logs import Source


@dataclass(frozen=True)
class Delimited:
    """The layout of a CSV or TSV file. A file with no header has its positions for names."""

    format: ClassVar[str] = "csv"
    is_sparse: ClassVar[bool] = False
    separator: str
    quote_escape: str
    escape: str | None  # Of a separator.
    header: tuple[str, ...]
    preamble: set[bytes] = field(compare=False)  # The header's line, and the titles above it.
    examples: dict[ColumnPath, list[str]] = field(compare=False)
    misfits: list[str] = field(compare=False)  # Sampled lines with too many cells.

    def columns(self, expected: Sequence[ColumnPath]) -> list[ColumnPath]:
        return [(name,) for name in self.header]

    def objects(self) -> set[ColumnPath]:
        return set()

    def objects_with_values(self) -> set[ColumnPath]:
        return set()

    def absorb(self, other: Delimited) -> None:
        self.preamble.update(other.preamble)
        self.misfits.extend(other.misfits)
        for column, examples in other.examples.items():
            self.examples[column] += examples

    def parse(self, lines: DataFrame, wanted: Wanted) -> Table:
        names = [f"hyperlocal_{position}" for position in range(len(self.header))]
        options = {
            "sep": self.separator,
            "escape": self.quote_escape,
            "columnNameOfCorruptRecord": UNPARSED,
            "ignoreLeadingWhiteSpace": "true",
            "ignoreTrailingWhiteSpace": "true",
        }
        schema = ", ".join(f"{name} string" for name in [*names, UNPARSED])
        line = F.col(LINE)
        is_empty = F.btrim(line, F.lit(f' \t"{self.separator}')) == ""
        could_be_empty = (line < "#") | line.startswith(self.separator)
        # By hash, since a title may hold anything, and a plan shows its literals.
        is_preamble = F.xxhash64(line).isin([xxhash64(skipped) for skipped in self.preamble])
        rows = lines.where(~(could_be_empty & is_empty) & ~is_preamble)
        ended = F.concat(within_limit(), F.lit("\n"))  # Or the parser meets the end by an exception, which is slow.
        hidden = _stand_ins(self.escape, self.separator)
        for character, stand_in in hidden.items():
            ended = F.replace(ended, F.lit(f"{self.escape}{character}"), F.lit(stand_in))
        rows = with_parsed(with_length(rows), F.from_csv(ended, F.lit(schema), options), [*names, UNPARSED])
        cells = {column: F.col(names[self.header.index(column[0])]) for column in wanted}
        if hidden:
            cells = {name: F.translate(cell, "".join(hidden.values()), "".join(hidden)) for name, cell in cells.items()}
        values = {column: Value(cell, StringType()) for column, cell in cells.items()}
        return Table(rows, values, flaw(F.when(F.col(UNPARSED).isNotNull(), Outcome.MALFORMED.value)))


def find_layout(lines: Sequence[bytes], source: Source, sample_rows: int) -> Delimited:
    """The layout that the first lines of a file show."""
    texts = [line.decode(errors="replace") for line in lines[: MAX_TITLE_LINES + sample_rows]]
    has_tabs = source.format == "tsv" or all("\t{" in text for text in texts)  # JSON in a cell is full of commas.
    separators = source.separator or ("\t" if has_tabs else SEPARATORS)
    quote_escape = "\\" if any('\\"' in text and '""' not in text.replace('\\"', "") for text in texts) else '"'
    separator, start = find_header(texts, separators, header_names(source), tuple(REQUIRED))
    if source.columns:
        header = list(source.columns)
    elif start:
        header = cells_of(texts[start - 1], separator)
    else:
        header = [str(position + 1) for position in range(_usual_width(texts, separator, source.escape))]
    rows = [cells_of(text, separator, source.escape) for text in texts[start : start + sample_rows]]
    header = _fit(header, rows)
    examples: dict[ColumnPath, list[str]] = {
        (name,): [row[at] for row in rows if len(row) == len(header)] for at, name in enumerate(header)
    }
    misfits = [text for text, row in zip(texts[start:], rows, strict=False) if len(row) > len(header)]
    return Delimited(separator, quote_escape, source.escape, tuple(header), set(lines[:start]), examples, misfits)


def _stand_ins(escape: str | None, separator: str) -> dict[str, str]:
    """Spark's parser knows escapes only within quotes, so escaped characters pass through it as private ones."""
    return {escape: "\ue000", separator: "\ue001", '"': "\ue002"} if escape else {}


def _usual_width(texts: Sequence[str], separator: str, escape: str | None) -> int:
    return Counter(len(cells_of(text, separator, escape)) for text in texts).most_common(1)[0][0]


def _fit(header: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Some exporters end the header with a separator and not the rows, or the other way round."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    if any(header[width:]) or any(cell for row in rows if len(row) == width for cell in row[len(header) :]):
        return header
    return (header + [""] * width)[:width]
