"""The folder of results: the page, and each table as CSV."""

from collections.abc import Mapping

import polars as pl

from hyperlocal_spark import storage
from hyperlocal_spark.errors import InputError

PAGE, MARKER = "report.html", "_hyperlocal_evaluation"
TABLES = (
    *("estimate", "comparison", "next_day", "precision_coverage", "calibration", "areas", "funnel", "weights_test"),
    *(f"table{number}" for number in range(1, 7)),
    *(f"figure{number}" for number in range(4, 13)),
)
FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"  # With the full-width signs.


def claim_folder(out: str) -> None:
    """Refuses a folder that cannot be written, or in which a file of the user's would be replaced."""
    with storage.marking(out, MARKER) as strangers:
        if taken := strangers & {PAGE, *(f"{table}.csv" for table in TABLES)}:
            raise InputError(f"{out} holds a {min(taken)} that `evaluate` did not write. Give --out another folder.")


def write_files(out: str, page: str, tables: Mapping[str, pl.DataFrame]) -> None:
    for name in TABLES:
        path = f"{out}/{name}.csv"
        if name in tables:
            storage.write_bytes(path, as_csv(tables[name]).encode())
        elif storage.is_file(path):  # An earlier run's, which would pass for this one's.
            files, inner = storage.locate(path)
            files.delete_file(inner)
    storage.write_bytes(f"{out}/{PAGE}", page.encode())


def as_csv(table: pl.DataFrame) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1")).write_csv(quote_style="non_numeric")
