"""Stores what the user knows of areas: tables by id, and polygons by their overlap with block groups."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import shapely

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.geoids import census_of
from hyperlocal_spark.geography.polygons import sound
from hyperlocal_spark.geography.vector_files import LAYERS, PARQUET, Layer, local_files, read_layers
from hyperlocal_spark.ingest.attribute_tables import AttributeTable, read_attribute_tables, typed
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.serving.areas import AREA, VINTAGE, is_same_census
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import Warehouse
from hyperlocal_spark.warehouse.tables import ATTRIBUTES, LEVELS
lazy from hyperlocal_spark.geography.overlaps import find_overlaps
lazy from hyperlocal_spark.runtime.session import start_spark

TABLES = (".csv", ".tsv", ".gz")
# A new census renumbers a fifth or more of block groups. A table of the same one differs by water and slips of the pen.
MAX_RENUMBERED_SHARE, MAX_SLIPS = 0.05, 4
COUNTY = AREA.str.head(LEVELS["county"])


@dataclass(frozen=True)
class Loaded:
    name: str
    rows: pl.DataFrame  # `area_id`, and the attributes.
    unmatched: int  # Rows or polygons that are of none of the warehouse's areas.


def load_attributes(
    paths: Sequence[str], warehouse: Warehouse, settings: Settings, vintage: int | None = None
) -> list[Loaded]:
    """Adds to the stored attributes. A value that is stored for the same area and name gives way."""
    geoids = pl.Series(warehouse.block_groups_arrow(["geoid"])["geoid"])
    known = pl.concat(geoids.str.head(digits).unique() for digits in LEVELS.values()).alias("area_id")
    with warehouse.writer() as writer, local_files(paths, TABLES) as files, stage("Reading attributes"):
        ours = str(warehouse.vintage())
        tables = [table for file in files if not _has_shapes(file) for table in read_attribute_tables(str(file))]
        loaded = [_match(table, known, ours, vintage) for table in tables]
        loaded += _overlay(
            [layer for file in files if _has_shapes(file) for layer in read_layers(file)], warehouse, settings
        )
        stored = pl.DataFrame(warehouse.attributes().to_table())
        if not all(is_same_census(each, ours) for each in stored[VINTAGE].unique()):  # The boundaries were replaced.
            stored = stored.select(*ATTRIBUTES.columns).clear()
        for each in loaded:
            stored = _updated(stored, each.rows)
        writer.store_attributes(
            stored.with_columns(pl.lit(ours).alias(VINTAGE))
            .sort("area_id")
            .to_arrow(compat_level=pl.CompatLevel.oldest())
        )
    return loaded


def _has_shapes(file: Path) -> bool:
    try:
        if file.suffix.lower() in PARQUET:
            schema = pq.read_schema(file)
            return b"geo" in (schema.metadata or {}) or "geometry" in schema.names
        if file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as archive:
                return any(name.lower().endswith(LAYERS) for name in archive.namelist())
    except OSError, ValueError, zipfile.BadZipFile:
        raise InputError(f"{file.name} is cut short or damaged. Fetch it again.") from None
    return file.suffix.lower() in LAYERS


def _match(table: AttributeTable, known: pl.Series, ours: str, vintage: int | None) -> Loaded:
    _require_attributes(table.name, table.values.columns)
    with_zero = ("0" + table.ids).is_in(known.implode()) & ~table.ids.is_in(known.implode())
    rows = table.values.with_columns(area_id=("0" + table.ids).zip_with(with_zero.fill_null(False), table.ids))
    census = census_of(vintage) if vintage else table.census
    is_of_counties = (rows["area_id"].str.len_bytes() <= LEVELS["county"]).all()  # A census does not renumber those.
    if census and not is_of_counties and not is_same_census(str(census), ours):
        raise InputError(
            f"{table.name} is of vintage {census}, and the block groups are of {ours}. Give a table of {ours}."
        )
    if not vintage and _is_renumbered(rows["area_id"], known):
        raise InputError(
            f"{table.name} seems to be of another vintage than the warehouse's {ours}: in the counties that both have, "
            "many ids differ. Give a table of that vintage; or if this is one, say so with --vintage."
        )
    matched = rows.filter(AREA.is_in(known.implode()))
    if matched.is_empty():
        raise InputError(f"No id of {table.name} is one of the warehouse's areas. Check its states and its vintage.")
    distinct = matched.unique(maintain_order=True)
    if len(twice := distinct.filter(AREA.is_duplicated())):
        raise InputError(f"{table.name} gives {twice['area_id'][0]} two different rows. Give each area once.")
    return Loaded(table.name, distinct, len(rows) - len(matched))


def _is_renumbered(ids: pl.Series, known: pl.Series) -> bool:
    """Whether each side has many ids that the other lacks. One side alone may just cover less."""
    theirs, ours = (
        side.drop_nulls().unique().to_frame().with_columns(county=COUNTY, digits=AREA.str.len_bytes())
        for side in (ids, known)
    )

    def has_strangers(one: pl.DataFrame, other: pl.DataFrame) -> bool:
        shared = one.join(other, ["county", "digits"], "semi")
        strangers = len(shared.join(other, "area_id", "anti"))
        return strangers > max(MAX_RENUMBERED_SHARE * len(shared), min(MAX_SLIPS, len(shared) / 2))

    return has_strangers(theirs, ours) and has_strangers(ours, theirs)


def _overlay(layers: Sequence[Layer], warehouse: Warehouse, settings: Settings) -> Iterator[Loaded]:
    """Files with the same columns are one set of polygons, and polygons with the same values are one."""
    for columns in dict.fromkeys(tuple(layer.attributes.column_names) for layer in layers):
        alike = [layer for layer in layers if tuple(layer.attributes.column_names) == columns]
        name, shapes = alike[0].name, np.concatenate([layer.shapes for layer in alike])
        _require_attributes(name, columns)
        values = typed(pl.concat((pl.DataFrame(layer.attributes) for layer in alike), how="vertical_relaxed"), name)
        labels = _first_alike(values)
        shapes, _ = sound(np.where(shapely.get_dimensions(shapes) == 2, shapes, shapely.Polygon()))
        if not (has_area := shapely.area(shapes) > 0).any():
            raise InputError(f"{name} holds no polygons. Give areas, not points or lines.")
        found = find_overlaps(
            warehouse.block_groups(start_spark(settings.spark)), shapes[has_area], labels.filter(has_area)
        )
        if found.is_empty():
            raise InputError(
                f"No polygon of {name} overlaps a block group. Check its coordinate system and its states."
            )
        shares = [found["share"].alias(f"{column}_share") for column in columns if f"{column}_share" not in columns]
        rows = values[found["label"]].with_columns(*shares, area_id=found["geoid"])
        yield Loaded(name, rows, int((~labels.is_in(found["label"].implode())).sum()))


def _first_alike(values: pl.DataFrame) -> pl.Series:
    """For each row, the number of the first with the same values."""
    numbered = values.select(values=pl.struct(pl.all())).with_row_index()
    return numbered.select(pl.min("index").over("values").cast(pl.Int64)).to_series()


def _require_attributes(name: str, columns: Sequence[str]) -> None:
    if not columns:
        raise InputError(f"{name} has no column of values to store.")
    if taken := [column for column in columns if column.lower() in ATTRIBUTES.columns]:
        raise InputError(f"{name} has a column {taken[0]}, which is a name of the table's own. Rename it.")


def _updated(stored: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    names = {name.lower(): name for name in stored.columns}  # Delta knows no letter case.
    stored = stored.rename({names[name.lower()]: name for name in new.columns if name.lower() in names})
    is_new = AREA.is_in(new["area_id"].implode())
    for name in set(new.columns) & set(stored.columns) - {"area_id"}:
        if not stored.remove(is_new)[name].count():  # Its old type need not hold the new values.
            stored = stored.drop(name)
    others = stored.drop(set(new.columns) - {"area_id"}, strict=False)
    return pl.concat([stored.remove(is_new), new.join(others, "area_id", "left")], how="diagonal_relaxed")
