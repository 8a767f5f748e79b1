"""Sorting and matching by hashed keys. Both work on row numbers, so that wide rows move once or not at all."""

import numpy as np
import polars as pl
import pyarrow.compute as pc
from numpy.typing import NDArray

MS_BITS = 28  # Two days.


def time_order(groups: pl.Series, ms: pl.Series, tie_breaks: pl.Series) -> NDArray[np.intp]:
    """Row numbers that bring each group together, in order of time. One integer sorts four times as fast as three."""
    codes = pc.dictionary_encode(groups.to_arrow()).indices.to_numpy().astype(np.int64)
    keys = (codes << MS_BITS) + ms.to_numpy()
    order = np.argsort(keys)
    equal = np.flatnonzero(np.diff(keys[order]) == 0)
    tied = np.union1d(equal, equal + 1)
    rows = order[tied]
    order[tied] = rows[np.lexsort((tie_breaks.gather(rows).to_numpy(), keys[rows]))]
    return order


def positions_in(distinct: pl.Series, wanted: pl.Series, *or_else: pl.Series) -> pl.Series:
    """Where each wanted key stands among the distinct ones; failing that, where its next choice does; or null."""
    found = pl.Series(pc.index_in(wanted.to_arrow(), distinct.to_arrow(), skip_nulls=True)).cast(pl.UInt32)
    return found.fill_null(positions_in(distinct, *or_else)) if or_else else found


def is_repeated(keys: pl.Series) -> pl.Series:
    ordered = np.sort(keys.drop_nulls().to_numpy())
    return keys.is_in(np.unique(ordered[1:][ordered[1:] == ordered[:-1]])).fill_null(False)
