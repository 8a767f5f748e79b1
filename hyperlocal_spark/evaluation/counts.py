"""The tables of counts behind the paper's figures. Only their totals reach the driver."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import polars as pl

from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, collect, split

FLAG, NUMBER, TEXT = pl.Boolean, pl.Int64, pl.String
COUNTED_BY: dict[str, dict[str, type[pl.DataType]]] = {
    "traffic": {"ssp_id": NUMBER, "mobile": FLAG},
    "moves": {"last_ssp_id": NUMBER, "ssp_id": NUMBER, "last_mobile": FLAG, "mobile": FLAG},
    "outcomes": {"variant": NUMBER, **dict.fromkeys(("mobile", "lone", "answerable", "right"), FLAG)},
    "disagreements": {"neighbours": TEXT, **dict.fromkeys(("mobile", "min_iat_right"), FLAG)},
    "reclassified": {"radius_m": pl.Float64, "mobile": FLAG},
    "degrees": {"mobile": FLAG, "neighbours": TEXT, "among": TEXT, "from_degree": NUMBER},
    "slacks": {"mobile": FLAG, "slack_km": NUMBER},
    "counties": {"true_geoid": TEXT, "right": FLAG},
}
COUNTS = {name: Shape(columns | {"count": NUMBER}, key=pl.lit(0)) for name, columns in COUNTED_BY.items()}


def count_by(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(*COUNTED_BY[name]).len("count")


def counted(names: Sequence[str], step: Callable[..., list[pl.DataFrame]], rows: Rows) -> dict[str, Rows]:
    """The named tables, which `step` counts in each bucket."""
    return dict(zip(names, split(step, rows, gives=[COUNTS[name] for name in names]), strict=True))


def add_up(counts: Mapping[str, Rows]) -> dict[str, pl.DataFrame]:
    sums = (apply(partial(_add, name), rows, gives=rows.shape) for name, rows in counts.items())
    return dict(zip(counts, collect(*sums), strict=True))


def _add(name: str, counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by(*COUNTED_BY[name]).sum()
