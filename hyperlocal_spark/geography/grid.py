"""The grid on which points meet polygons.

The map is divided into tiles, and each tile into equal cells: the more detail it holds, the higher its level and the
smaller its cells. At level n a cell is 2^-n degrees wide, so its edges are exact in floating point.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE_LEVEL = 2  # A quarter of a degree: some 20,000 tiles cover the country.
MAX_LEVEL = 10  # About 100 m.
OVERLAP_M = 5.0  # A piece keeps its true border this far beyond its cell.

_SPAN = 1 << 20  # More than the columns or rows of any level.
_LEVELS = 16

Ints = NDArray[np.int64]


def cell_id[T: Any](level: Any, column: T, row: T) -> T:
    """One integer, for numpy arrays and Spark Columns alike. Columns and rows count from longitude and latitude 0."""
    return (column + _SPAN // 2 + (row + _SPAN // 2) * _SPAN) * _LEVELS + level


def cells_of(xy: NDArray[np.float64], level: Ints | int) -> Ints:
    """The column and row of each longitude and latitude."""
    return np.floor(xy * (1 << level)).astype(np.int64)


def cell_at(level: Ints | int, xy: NDArray[np.float64]) -> Ints:
    return cell_id(level, *(cells_of(degrees, level) for degrees in xy.T))


def level_of(cells: Ints) -> Ints:
    return cells % _LEVELS


def place_of(cells: Ints) -> Ints:
    """The column and row of each cell."""
    row, column = np.divmod(cells // _LEVELS, _SPAN)
    return np.column_stack([column, row]) - _SPAN // 2
