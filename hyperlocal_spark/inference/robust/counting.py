"""Counts that are carried from day to day, and fade."""

import polars as pl

MEMORY = 0.7  # What is left of a count on the next day.
MAX_REMEMBERED = 3000  # Rows, the best attested.

type Counts = dict[str, list[float]]  # By the number of what is counted, as JSON has it.


def carried_on(earlier: Counts, today: pl.DataFrame, by: str, columns: tuple[str, ...]) -> pl.DataFrame:
    """Today's counts, and what is left of the earlier ones."""
    schema = pl.Schema({by: pl.Int64} | dict.fromkeys(columns, pl.Float64))
    before = pl.DataFrame([(int(number), *row) for number, row in earlier.items()], schema, orient="row")
    both = pl.concat([today.select(*schema).cast(schema), before.with_columns(pl.col(columns) * MEMORY)])
    return both.group_by(by).agg(pl.col(columns).sum().round(2))


def as_counts(table: pl.DataFrame, by: str, columns: tuple[str, ...]) -> Counts:
    best = table.sort(columns[0], by, descending=True).head(MAX_REMEMBERED)
    return {str(number): row for number, *row in best.select(by, *columns).rows()}
