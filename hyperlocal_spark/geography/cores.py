"""Most points lie far from any border, and need no geometry to place them.

Each cell of the grid is divided into squares. Those that no border touches form patches, and all the points of a patch
have one answer. A block group's core is the patches that are its own.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray
lazy from scipy import ndimage

from hyperlocal_spark.geography.grid import TILE_LEVEL, Ints, cell_at, cells_of, level_of, place_of
from hyperlocal_spark.runtime.indexing import positions_in

SPLITS = 4  # A cell is halved so many times each way.
SIDE = 1 << SPLITS
GRACE = 1e-3  # Of a square: far more than rounding can move a border.
CELLS_AT_ONCE = 4096


@dataclass(frozen=True)
class Cores:
    """A byte for each square, whatever the size of the logs: some 60 MB for the country."""

    tiles: pl.Series
    levels: Ints
    cells: pl.Series
    owners: NDArray[np.uint8]  # By cell and square: which of the cell's cores has it, counting from 1.
    firsts: Ints  # Where each cell's cores begin among `geoids`.
    geoids: Ints

    def geoids_at(self, lat: NDArray[np.float64], lon: NDArray[np.float64]) -> Ints:
        """Each point's GEOID as a number, or -1 if it is in no core. The points must be on the earth."""
        xy = np.column_stack([lon, lat])
        tile = positions_in(self.tiles, pl.Series(cell_at(TILE_LEVEL, xy))).fill_null(-1).to_numpy()
        near = np.flatnonzero(tile >= 0)
        xy, level = xy.take(near, axis=0), self.levels[tile[near]]
        cell = positions_in(self.cells, pl.Series(cell_at(level, xy))).fill_null(-1).to_numpy()
        column, row = (cells_of(xy, level[:, None] + SPLITS) & SIDE - 1).T
        owner = self.owners[cell, row * SIDE + column] * (cell >= 0)
        geoids = np.full(len(lat), -1)
        geoids[near] = np.where(owner, self.geoids[self.firsts[cell] + owner - 1], -1)
        return geoids


def read_cores(block_groups: pa.Table) -> Cores:
    """From the table's `geoid` and `cores`."""
    listed = pl.DataFrame(block_groups).select(pl.col("geoid").cast(pl.Int64), "cores").explode("cores")
    cores = listed.drop_nulls().unnest("cores").sort("cell")
    tiles = cores.unique("tile")
    cells, firsts, cell = np.unique(cores["cell"].to_numpy(), return_index=True, return_inverse=True)
    squares = cores["squares"].bin.reinterpret(dtype=pl.Array(pl.UInt8, SIDE * SIDE // 8)).to_numpy()
    rank, owners = np.arange(len(cell)) - firsts[cell], np.zeros((len(cells), SIDE * SIDE), np.uint8)
    for owner in range(rank.max(initial=-1) + 1):
        ranked = np.flatnonzero(rank == owner)
        owners[cell[ranked]] += np.unpackbits(squares[ranked], axis=1) * np.uint8(owner + 1)
    levels = level_of(tiles["cell"].to_numpy())
    return Cores(tiles["tile"], levels, pl.Series(cells), owners, firsts, cores["geoid"].to_numpy())


def find_cores(pieces: pa.ChunkedArray) -> pa.ListArray:
    """Each block group's core, as `tile`, `cell` and a bit for each of the `squares`. They come in order of GEOID."""
    flat = pl.Series(pc.list_flatten(pieces)).struct.unnest().select("tile", "cell", "shape")
    flat = flat.with_columns(group=pl.Series(pc.list_parent_indices(pieces))).sort("cell", "group")
    numbered = flat.with_columns(number=pl.col("cell").rle_id().cast(pl.Int64))
    batches = numbered.with_columns(batch=pl.col("number") // CELLS_AT_ONCE).partition_by("batch")
    cores = pl.concat(map(_cores_of_cells, batches)).sort("group", "cell")
    counts = np.bincount(cores["group"], minlength=len(pieces))
    values = cores.select("tile", "cell", "squares").to_arrow().to_struct_array().combine_chunks()
    kind = pa.struct({"tile": pa.int64(), "cell": pa.int64(), "squares": pa.binary()})
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), values.cast(kind))


def _cores_of_cells(pieces: pl.DataFrame) -> pl.DataFrame:
    shapes, ids = shapely.from_wkb(pieces["shape"].to_numpy()), pieces["cell"].to_numpy()
    cell = pieces["number"].to_numpy() % CELLS_AT_ONCE
    scale, corner = (SIDE << level_of(ids))[:, None], place_of(ids) * SIDE
    side_by_side = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    patches, _ = ndimage.label(~_touched(shapes, scale, corner, cell), side_by_side)

    # Each patch is asked about at the middle of one of its squares.
    patch, square = (found[1:] for found in np.unique(np.insert(patches.ravel(), 0, 0), return_index=True))
    its_cell, row, column = np.unravel_index(square - 1, patches.shape)
    asked = pl.DataFrame({"patch": patch, "cell": its_cell, "x": column + 0.5, "y": row + 0.5})
    pairs = asked.join(pl.DataFrame({"cell": cell}).with_row_index("piece"), "cell")
    piece = pairs["piece"].to_numpy()
    middles = (pairs.select("x", "y").to_numpy() + corner[piece]) / scale[piece]
    lowest = pairs.filter(shapely.intersects_xy(shapes[piece], *middles.T)).group_by("patch").agg(pl.min("piece"))

    group, owner = pieces["group"].to_numpy(), np.full(len(patch) + 1, -1, np.int32)
    owner[lowest["patch"]] = group[lowest["piece"]]
    owning = pieces.gather(lowest["piece"]).unique(["cell", "group"])
    theirs = owner[patches][owning["number"].to_numpy() % CELLS_AT_ONCE] == owning["group"].to_numpy()[:, None, None]
    squares = pl.Series(map(bytes, np.packbits(theirs.reshape(-1, SIDE * SIDE), axis=1)), dtype=pl.Binary)
    return owning.select("group", "tile", "cell", squares=squares)


def _touched(shapes: NDArray, scale: Ints, corner: Ints, cell: Ints) -> NDArray[np.bool_]:
    """By cell, row and column: whether a border may touch the square."""
    rings, piece = shapely.get_rings(shapes, return_index=True)
    xy, ring = shapely.get_coordinates(rings, return_index=True)
    in_squares = shapely.linestrings(xy * scale[piece[ring]] - corner[piece[ring]], indices=ring)
    near_the_cell = shapely.clip_by_rect(in_squares, -0.5, -0.5, SIDE + 0.5, SIDE + 0.5)
    lines, ring = shapely.get_parts(near_the_cell, return_index=True)
    # A step this short lies within the squares at the corners of its box.
    xy, line = shapely.get_coordinates(shapely.segmentize(lines, 1 - 3 * GRACE), return_index=True)
    step = np.flatnonzero(line[1:] == line[:-1])
    ends, its_cell = (xy.take(step, axis=0), xy.take(step + 1, axis=0)), cell[piece[ring[line[step]]]]
    low, high = ((edge + 1).astype(np.int8) for edge in (np.minimum(*ends) - GRACE, np.maximum(*ends) + GRACE))
    touched = np.zeros((cell[-1] + 1, SIDE + 2, SIDE + 2), bool)
    for rows, columns in ((low, low), (low, high), (high, low), (high, high)):
        touched[its_cell, rows[:, 1], columns[:, 0]] = True
    return touched[:, 1:-1, 1:-1]
