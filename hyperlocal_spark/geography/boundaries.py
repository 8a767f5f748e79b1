"""Census files, checked and made into the `block_groups` table. Nothing here needs Spark."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.cores import find_cores
from hyperlocal_spark.geography.geoids import STATES, census_of, is_cartographic_2000, read_geoids, stated_census
from hyperlocal_spark.geography.pieces import cut_into_pieces
from hyperlocal_spark.geography.polygons import BOUNDS, centroids_and_areas, in_batches, sound
from hyperlocal_spark.geography.vector_files import Layer, Shapes, local_files, read_layers, with_sidecars
from hyperlocal_spark.settings.geography import UNSTATED

# Coarser shapes of one vintage disagree on a few block groups; a new census renumbers a fifth or more.
MAX_RENUMBERED_SHARE = 0.05


@dataclass(frozen=True)
class Boundaries:
    table: pa.Table  # One row for each block group, by geoid.
    repaired: int = 0
    without_shape: int = 0  # Left out, as they can cover no point.

    @property
    def vintage(self) -> str:
        return self.table["vintage"][0].as_py()


def read_boundaries(paths: Iterable[str | Path] | str | Path, vintage: int | None = None) -> Boundaries:
    """The block groups in these files and folders. `vintage` is their year, for files that do not state it."""
    with local_files([paths] if isinstance(paths, str | Path) else paths) as files:
        layers = [layer for file in files for layer in read_layers(file) if len(layer.shapes)]
        source = _digest(files, vintage)
    if not layers:
        raise InputError("The boundary files hold no shapes. Give the Bureau's block-group files.")
    layers = [_with_parts_joined(layer) if is_cartographic_2000(layer) else layer for layer in layers]
    ids = [read_geoids(layer) for layer in layers]
    census = _one_census(layers, vintage)
    _refuse_duplicates(layers, ids)
    geoids, shapes = pl.concat(ids).to_numpy(), np.concatenate([_polygons_of(layer) for layer in layers])
    shapes, repaired = sound(shapes)
    _refuse_two_ids_for_one_place(layers, geoids, shapes)
    kept = shapely.area(shapes) > 0
    geoids, shapes = geoids[kept], shapes[kept]
    label = str(census or f"{UNSTATED}-{hashlib.sha256(''.join(sorted(geoids)).encode()).hexdigest()[:8]}")
    # With the count, a later load can tell whether any of these rows has been replaced.
    sources = np.full(len(geoids), f"{source}/{len(geoids)}", object)
    return Boundaries(_tabulate(geoids, shapes, sources, label), repaired, int((~kept).sum()))


def holds_all_of(stored: pa.Table, paths: Iterable[str | Path], vintage: int | None) -> bool:
    """Whether every block group in these files is among the `stored`, judging by the files' bytes alone."""
    with local_files(paths) as files:
        digest = _digest(files, vintage)
    counts = pc.value_counts(stored["source"]).to_pylist()
    return any(source["values"] == f"{digest}/{source['counts']}" for source in counts)


def add_boundaries(stored: pa.Table, new: Boundaries) -> Boundaries:
    """Both sets of block groups; an id in both takes its new shape."""
    vintage = stored["vintage"][0].as_py()
    remedy = "Load files of one vintage, or start over with `boundaries load --replace`."
    if vintage != new.vintage and UNSTATED not in vintage + new.vintage:
        raise InputError(f"The warehouse has the block groups of {vintage}, and these are of {new.vintage}. {remedy}")
    (old_ids, old_shapes, old_sources), (ids, shapes, sources) = _columns(stored), _columns(new.table)
    if example := _renumbered(old_ids, old_shapes, ids, shapes):
        raise InputError(
            f"These block groups are of another vintage than the warehouse's: {example[0]} lies where it has "
            f"{example[1]}, and many more differ. {remedy}"
        )
    _require_known_to_match(stored, new.table)
    if UNSTATED not in new.vintage:
        vintage = new.vintage
    kept = ~pc.is_in(stored["geoid"], new.table["geoid"]).to_numpy()
    # The grid depends on all the shapes, so the stored ones are cut again.
    both = np.append(old_ids[kept], ids), np.append(old_shapes[kept], shapes), np.append(old_sources[kept], sources)
    return replace(new, table=_tabulate(*both, vintage))


def _require_known_to_match(stored: pa.Table, new: pa.Table) -> None:
    """Block groups of no stated vintage may be of any census, so they are trusted only as the others' own ids."""
    (old_vintage, old_ids), (vintage, ids) = ((each["vintage"][0].as_py(), each["geoid"]) for each in (stored, new))

    def are_among(some: pa.ChunkedArray, others: pa.ChunkedArray) -> bool:
        return pc.mean(pc.is_in(some, others).cast(pa.int8())).as_py() >= 1 - MAX_RENUMBERED_SHARE

    if UNSTATED in old_vintage and not (are_among(old_ids, ids) or are_among(ids, old_ids)):
        raise InputError(
            "The warehouse's block groups have no stated vintage, so these may be of another census. "
            "State it with `hyperlocal boundaries vintage YEAR`, and load these again."
        )
    if UNSTATED in vintage and UNSTATED not in old_vintage and not are_among(ids, old_ids):
        raise InputError(f"These files state no vintage, and the warehouse's is {old_vintage}. Give their --vintage.")


def _with_parts_joined(layer: Layer) -> Layer:
    groups = read_geoids(layer).to_frame("geoid").with_row_index().group_by("geoid", maintain_order=True).agg("index")
    shapes = [shapely.union_all(shapely.make_valid(layer.shapes[rows])) for rows in groups["index"].to_list()]
    firsts = layer.attributes.take(groups["index"].list.first().to_arrow())
    return replace(layer, attributes=firsts, shapes=np.array(shapes, object))


def _digest(files: Iterable[Path], vintage: int | None) -> str:
    """Changes with the files' contents or names, but not with their folder."""
    digest = hashlib.sha256(repr(vintage).encode())
    for file in sorted((part for main in files for part in with_sidecars(main)), key=lambda part: part.name):
        try:
            with file.open("rb") as content:
                digest.update(file.name.encode() + hashlib.file_digest(content, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {file.name}: {error.strerror}. Check your access to it.") from None
    return digest.hexdigest()[:16]


def _columns(table: pa.Table) -> tuple[NDArray, Shapes, NDArray]:
    return table["geoid"].to_numpy(), shapely.from_wkb(table["geometry"].to_numpy()), table["source"].to_numpy()


def _renumbered(old_ids: NDArray, old_shapes: Shapes, ids: NDArray, shapes: Shapes) -> tuple[str, str] | None:
    """A new and an old id for one place, if some state has too many such pairs."""
    points = shapely.point_on_surface(shapes)
    old, new = shapely.STRtree(points).query(old_shapes, predicate="contains")
    pairs = pl.DataFrame({"new": ids[new].astype(str), "old": old_ids[old].astype(str)})
    differs, state = pl.col("new") != pl.col("old"), pl.col("new").str.head(2)
    # Across a state line, shapes of different detail overlap a little.
    within_states = pairs.filter(state == pl.col("old").str.head(2))
    clashes = within_states.filter(differs & (differs.mean().over(state) > MAX_RENUMBERED_SHARE))
    return clashes.sort("new").row(0) if clashes.height else None


def _one_census(layers: list[Layer], vintage: int | None) -> int | None:
    stated = {census: layer.name for layer in layers if (census := stated_census(layer))}
    if vintage is not None:
        stated.setdefault(census_of(vintage), "the vintage that you gave")
    if len(stated) > 1:
        mixture = ", ".join(f"{census} ({name})" for census, name in sorted(stated.items()))
        raise InputError(f"The block groups mix vintages, whose ids do not match: {mixture}. Use those of one census.")
    if stated and vintage is None and (silent := [layer.name for layer in layers if not stated_census(layer)]):
        raise InputError(f"{silent[0]} states no vintage. If it is of {min(stated)} like the others, give --vintage.")
    return next(iter(stated), None)


def _refuse_duplicates(layers: list[Layer], ids: list[pl.Series]) -> None:
    geoids = pl.concat(ids)
    if (repeated := geoids.filter(geoids.is_duplicated()).unique().sort()).len():
        names = " and ".join(layer.name for layer, own in zip(layers, ids, strict=True) if repeated[0] in own)
        raise InputError(
            f"{repeated.len():,} block-group ids occur more than once, such as {repeated[0]} in {names}. "
            "Give each area once, with one shape for each id."
        )


def _refuse_two_ids_for_one_place(layers: list[Layer], geoids: NDArray, shapes: Shapes) -> None:
    """Compares each file with those before it, in the states that both have."""
    states, start = geoids.astype("U2"), 0
    for layer in layers:
        own = slice(start, start + len(layer.shapes))
        rivals = np.flatnonzero(np.isin(states[:start], states[own]))
        if len(rivals) and (pair := _renumbered(geoids[rivals], shapes[rivals], geoids[own], shapes[own])):
            cause = " Connecticut's counties got new codes in 2022." if pair[0].startswith(STATES["CT"]) else ""
            raise InputError(
                f"{layer.name} has {pair[0]} where another file has {pair[1]}, and many more differ.{cause} "
                "Give each state's files of one year."
            )
        start = own.stop


def _polygons_of(layer: Layer) -> Shapes:
    dimensions = shapely.get_dimensions(layer.shapes[~shapely.is_empty(layer.shapes)])
    if not (dimensions == 2).any():
        raise InputError(f"{layer.name} holds no polygons. Give the block groups' boundaries, not points or lines.")
    return np.where(shapely.is_missing(layer.shapes), shapely.Polygon(), layer.shapes)


def _tabulate(geoids: NDArray, shapes: Shapes, sources: NDArray, vintage: str) -> pa.Table:
    if not len(shapes):
        raise InputError("None of the boundaries encloses any area. Give the Bureau's block-group files.")
    order = np.argsort(geoids)
    shapes = shapes[order]
    batches = in_batches(shapes)
    lat, lon, area_m2 = np.hstack([centroids_and_areas(batch) for batch in batches])
    pieces = cut_into_pieces(shapes)
    return pa.table(
        {
            "geoid": pa.array(geoids[order], pa.string()),
            "geometry": pa.chunked_array([pa.array(shapely.to_wkb(batch), pa.binary()) for batch in batches]),
            "lat": lat,
            "lon": lon,
            "area_m2": area_m2,
            **dict(zip(BOUNDS, shapely.bounds(shapes).T, strict=True)),
            "vintage": pa.repeat(vintage, len(shapes)),
            "source": pa.array(sources[order], pa.string()),
            "pieces": pieces,
            "cores": find_cores(pieces),
        }
    )
