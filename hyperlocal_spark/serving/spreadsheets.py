"""Users' text in a CSV stays text."""

import polars as pl

FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"  # With the full-width signs.


def as_plain_text(table: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1"))
