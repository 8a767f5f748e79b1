"""Cuts polygons, once, into a small piece for each cell of the grid that they reach.

Clipping would put rounded vertices on a border, and so move it. A piece is made only by leaving vertices out: a run
of them beyond one side of the cell is replaced by the chord between its ends, which lies beyond that side too. So
within the cell, and `OVERLAP_M` around it, a piece has exactly the inside and the border of its polygon. Farther
out it may cross itself, which does not disturb a count of crossings.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.geography.grid import MAX_LEVEL, OVERLAP_M, TILE_LEVEL, Ints, cell_at, cell_id, cells_of
from hyperlocal_spark.geography.polygons import in_batches
from hyperlocal_spark.geography.vector_files import Shapes

# A tile gets about one cell for so many polygons, and one more for so many vertices. Smaller cells make each test
# quicker, but there are more pieces to read and shuffle.
POLYGONS_PER_CELL = 1
VERTICES_PER_CELL = 300


@dataclass(frozen=True)
class Rings:
    """Open rings laid end to end. Each is wanted in a block of cells, from `first` to `last` in x and y."""

    xy: NDArray[np.float64]
    sizes: Ints
    source: Ints  # The ring of the whole polygon that this one comes from.
    first: Ints
    last: Ints
    level: Ints

    def __getitem__(self, chosen: Ints) -> Rings:
        sizes = self.sizes[chosen]
        vertices = np.repeat(_starts(self.sizes)[chosen] - _starts(sizes), sizes) + np.arange(sizes.sum())
        return Rings(
            self.xy.take(vertices, axis=0),
            sizes,
            self.source[chosen],
            self.first[chosen],
            self.last[chosen],
            self.level[chosen],
        )

    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return np.minimum.reduceat(self.xy, _starts(self.sizes)), np.maximum.reduceat(self.xy, _starts(self.sizes))


def cut_into_pieces(shapes: Shapes) -> pa.ChunkedArray:
    """For each shape, a list of its pieces: the tile, level and cell, the box that holds it, and its WKB."""
    batches = in_batches(shapes)
    tiles, levels = _choose_levels(batches)
    return pa.chunked_array([_cut_batch(batch, tiles, levels) for batch in batches])


def _choose_levels(batches: list[Shapes]) -> tuple[Ints, Ints]:
    """The tiles that hold any vertex, in order, and the level of each."""
    tiles, cells = [], []
    for shapes in batches:
        xy, shape = shapely.get_coordinates(shapes, return_index=True)
        share = 1 / VERTICES_PER_CELL + 1 / (POLYGONS_PER_CELL * np.bincount(shape)[shape])
        distinct, tile = np.unique(cell_at(TILE_LEVEL, xy), return_inverse=True)
        tiles.append(distinct)
        cells.append(np.bincount(tile, share))
    distinct, tile = np.unique(np.concatenate(tiles), return_inverse=True)
    halvings = np.round(np.log2(np.bincount(tile, np.concatenate(cells))) / 2).astype(np.int64)
    return distinct, np.clip(TILE_LEVEL + halvings, TILE_LEVEL, MAX_LEVEL)


def _cut_batch(shapes: Shapes, tiles: Ints, levels: Ints) -> pa.ListArray:
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    whole, part_of_ring = shapely.get_rings(parts, return_index=True)
    closed, sizes = shapely.get_coordinates(whole), shapely.get_num_coordinates(whole).astype(np.int64)
    low, high = np.hsplit(shapely.bounds(whole), 2)
    tile_level = np.full(len(whole), TILE_LEVEL)
    rings = _cut(
        Rings(
            np.delete(closed, np.cumsum(sizes) - 1, axis=0),
            sizes - 1,
            np.arange(len(whole)),
            cells_of(low, TILE_LEVEL),
            cells_of(high, TILE_LEVEL),
            tile_level,
        )
    )

    tile = cell_id(TILE_LEVEL, *rings.first.T)
    known = np.searchsorted(tiles, tile).clip(max=len(tiles) - 1)
    level = np.where(tiles[known] == tile, levels[known], TILE_LEVEL)
    across = (1 << (level - TILE_LEVEL))[:, None]
    rings = _cut(replace(rings, first=rings.first * across, last=(rings.first + 1) * across - 1, level=level))

    is_shell = np.diff(part_of_ring, prepend=-1) != 0
    pieces, part = _assemble(rings, part_of_ring, is_shell)
    counts = np.bincount(shape_of_part[part], minlength=len(shapes))
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), pieces)


def _cut(rings: Rings) -> Rings:
    """Halves each ring's block of cells, and again, until every block is one cell."""
    done = []
    while len(rings.sizes):
        rings = _narrowed(rings)
        longest = (rings.last - rings.first).max(axis=1)
        done.append(rings[np.flatnonzero(longest == 0)])
        rings = rings[np.flatnonzero(longest > 0)]
        rings = _joined([_half(rings, upper=False), _half(rings, upper=True)])
    return _joined(done)


def _narrowed(rings: Rings) -> Rings:
    """Each block shrunk to the ring's box. Rings that miss their block are dropped."""
    low, high = rings.bounds()
    first = np.maximum(rings.first, cells_of(low, rings.level[:, None]))
    last = np.minimum(rings.last, cells_of(high, rings.level[:, None]))
    return replace(rings, first=first, last=last)[np.flatnonzero((first <= last).all(axis=1))]


def _half(rings: Rings, upper: bool) -> Rings:
    """The rings for one half of their blocks, less the vertices that lie well within the other half."""
    each, axis = np.arange(len(rings.sizes)), (rings.last - rings.first).argmax(axis=1)
    middle = (rings.first[each, axis] + rings.last[each, axis] + 1) // 2
    first, last = rings.first.copy(), rings.last.copy()
    (first if upper else last)[each, axis] = middle if upper else middle - 1

    line, reach = middle / 2.0**rings.level, _reach_degrees(rings, axis)
    along = np.where(np.repeat(axis, rings.sizes) == 0, rings.xy[:, 0], rings.xy[:, 1])
    beyond = along < np.repeat(line - reach, rings.sizes) if upper else along > np.repeat(line + reach, rings.sizes)
    starts, ends = _starts(rings.sizes), np.cumsum(rings.sizes) - 1
    before, after = np.roll(beyond, 1), np.roll(beyond, -1)
    before[starts], after[ends] = beyond[ends], beyond[starts]
    kept = ~(before & beyond & after)
    sizes = np.add.reduceat(kept, starts, dtype=np.int64)
    left = sizes > 0
    xy = rings.xy.compress(kept, axis=0)
    return Rings(xy, sizes[left], rings.source[left], first[left], last[left], rings.level[left])


def _reach_degrees(rings: Rings, axis: Ints) -> NDArray[np.float64]:
    poleward = np.maximum(-rings.first[:, 1], rings.last[:, 1] + 1) / 2.0**rings.level
    return OVERLAP_M / METRES_PER_DEGREE / np.where(axis == 0, np.cos(np.radians(poleward.clip(max=89))), 1)


def _assemble(rings: Rings, part_of_ring: Ints, is_shell: NDArray[np.bool_]) -> tuple[pa.StructArray, Ints]:
    """A polygon for each part in each cell, in the order of the parts, and the part that each is of."""
    cell, part = cell_id(rings.level, *rings.first.T), part_of_ring[rings.source]
    order = np.lexsort((rings.source, cell, part))
    opens = (np.diff(cell[order], prepend=-1) != 0) | (np.diff(part[order], prepend=-1) != 0)
    has_shell = is_shell[rings.source[order[opens]]][np.cumsum(opens) - 1]  # A hole may outlast its shell.
    rings, opens = rings[order[has_shell]], opens[has_shell]

    closed = np.insert(rings.xy, np.cumsum(rings.sizes), rings.xy[_starts(rings.sizes)], axis=0)
    offsets = np.append(0, np.cumsum(rings.sizes + 1)), np.append(np.flatnonzero(opens), len(opens))
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, closed, offsets)
    level, place = rings.level[opens], rings.first[opens]
    columns = {
        "tile": cell_id(TILE_LEVEL, *(place >> (level - TILE_LEVEL)[:, None]).T),
        "level": level.astype(np.int32),
        "cell": cell_id(level, *place.T),
        **dict(zip(("west", "south", "east", "north"), shapely.bounds(polygons).T, strict=True)),
        "shape": pa.array(shapely.to_wkb(polygons), pa.binary()),
    }
    return pa.StructArray.from_arrays(list(columns.values()), list(columns)), part_of_ring[rings.source[opens]]


def _starts(sizes: Ints) -> Ints:
    return np.cumsum(sizes) - sizes


def _joined(batches: list[Rings]) -> Rings:
    return Rings(*map(np.concatenate, zip(*(vars(rings).values() for rings in batches), strict=True)))
