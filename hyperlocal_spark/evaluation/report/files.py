"""The folder of results: the page, and each table as CSV."""

import hashlib
from collections.abc import Iterable, Mapping

import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.serving.spreadsheets import as_plain_text

PAGE = "report.html"
MARKER = "_hyperlocal_evaluation"  # Lists what we wrote, as `sha256sum` would.
TABLES = (
    *(
        "estimate",
        "comparison",
        "next_day",
        "precision_coverage",
        "calibration",
        "areas",
        "funnel",
        "sources",
        "weights_test",
    ),
    *(f"table{number}" for number in range(1, 4)),
)
SWEEPS = (*(f"table{number}" for number in range(4, 7)), *(f"figure{number}" for number in range(4, 13)))


def claim_folder(out: str, with_sweeps: bool = False) -> None:
    """Refuses a folder that cannot be written, or in which a file of the user's would be replaced."""
    try:
        _mark(out, _own_files(out, replacing=_names(with_sweeps)).items())
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Give --out a folder that you may write to."
        ) from None


def write_files(out: str, page: str, tables: Mapping[str, pl.DataFrame]) -> None:
    contents = {f"{name}.csv": as_csv(tables[name]).encode() for name in (*TABLES, *SWEEPS) if name in tables}
    contents[PAGE] = page.encode()
    earlier, digests = _own_files(out, set(contents)), {name: _digest(content) for name, content in contents.items()}
    _mark(out, [*earlier.items(), *digests.items()])  # Whenever we are stopped, all that is there is listed.
    for name in earlier.keys() - contents:  # They would pass for this run's.
        storage.delete_file(f"{out}/{name}")
    for name, content in contents.items():
        storage.write_bytes(f"{out}/{name}", content)
    _mark(out, digests.items())


def _own_files(out: str, replacing: set[str]) -> dict[str, str]:
    """The digest of each file that is as we wrote it. Refuses if any other is among those to be replaced."""
    present = {entry.base_name: entry for entry in storage.list_folder(out)}
    listed = storage.read_bytes(f"{out}/{MARKER}").decode(errors="replace").splitlines() if MARKER in present else None
    digests = {
        name: _digest(storage.read_bytes(f"{out}/{name}"))
        for name in _names(with_sweeps=True)
        if name in present and present[name].is_file
    }
    if listed == [] and PAGE in present:  # An empty marker is from before files were listed. The page came last.
        own = {name: digest for name, digest in digests.items() if present[name].mtime <= present[PAGE].mtime}
    else:
        own = {name: digest for name, digest in digests.items() if f"{digest}  {name}" in (listed or ())}
    if taken := replacing & present.keys() - own.keys():
        raise InputError(
            f"{out} holds a {min(taken)} that `evaluate` did not write, or that has been edited. "
            "Move it, or give --out another folder."
        )
    return own


def _names(with_sweeps: bool) -> set[str]:
    return {PAGE, *(f"{table}.csv" for table in (*TABLES, *(SWEEPS if with_sweeps else ())))}


def _mark(out: str, digests: Iterable[tuple[str, str]]) -> None:
    lines = ["# Written by `hyperlocal evaluate`.", *(f"{digest}  {name}" for name, digest in digests)]
    storage.write_bytes(f"{out}/{MARKER}", "".join(f"{line}\n" for line in lines).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def as_csv(table: pl.DataFrame) -> str:
    return as_plain_text(table).write_csv(quote_style="non_numeric")
