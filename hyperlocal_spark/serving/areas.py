"""What goes out with an answer: its area's centre, and the attributes that hold for all of that area."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.settings.geography import UNSTATED
from hyperlocal_spark.warehouse import Reader
from hyperlocal_spark.warehouse.tables import ATTRIBUTES, BLOCK_GROUPS, LEVELS

AREA, VINTAGE = pl.col("area_id"), "_vintage"
CENTRE = ("lat", "lon")
SIZE = "_area_m2"
CENTRE_DIGITS = 6  # About 10 cm.


def describe_areas(warehouse: Reader, names: Sequence[str] = (), taken: Collection[str] = ()) -> pl.DataFrame:
    """Every block group, tract and county, by `area_id`: SIZE, the CENTRE and the attributes, none of them `taken`."""
    columns = ["geoid", *CENTRE, "area_m2"]
    groups = pl.DataFrame(
        warehouse.block_groups_arrow(columns) if warehouse.vintage() else BLOCK_GROUPS.schema.empty_table()
    )
    attributes = _read_attributes(warehouse, names, taken)
    west = pl.when(pl.col("lon") > 0).then(pl.col("lon") - 360).otherwise("lon")  # In one piece across the Aleutians.
    lat, lon = ((degrees * pl.col("area_m2")).sum() / pl.sum("area_m2") for degrees in (pl.col("lat"), west))
    centre = {"lat": lat.round(CENTRE_DIGITS), "lon": ((lon + 180) % 360 - 180).round(CENTRE_DIGITS)}
    areas = pl.concat(
        groups.group_by(area_id=pl.col("geoid").str.head(digits)).agg(pl.sum("area_m2").alias(SIZE), **centre)
        for digits in LEVELS.values()
    ).sort("area_id")
    return areas.with_columns(_for_each_area(areas["area_id"], attributes, name) for name in attributes.columns[1:])


def is_same_census(one: str, other: str) -> bool:
    return one == other or UNSTATED in one + other


def _read_attributes(warehouse: Reader, names: Sequence[str], taken: Collection[str]) -> pl.DataFrame:
    """`area_id` and the columns, each once, in whatever letter case they were asked for."""
    wanted = list({name.lower(): name for name in names if name.lower() not in CENTRE}.values())
    if not wanted:
        return pl.DataFrame(schema={"area_id": pl.String})
    stored = warehouse.attributes()
    columns = {name.lower(): name for name in stored.schema.names if name not in ATTRIBUTES.columns}
    for name in wanted:
        if name.lower() in map(str.lower, taken):
            raise InputError(f"--with {name} clashes with a column of the output. Rename it, and load it again.")
        if name.lower() not in columns:
            likely = get_close_matches(name.lower(), columns, n=1)
            remedy = f"Did you mean {columns[likely[0]]}?" if likely else "`hyperlocal attributes list` shows them."
            raise InputError(f"The warehouse has no attribute {name}. {remedy}")
    rows = pl.DataFrame(stored.to_table(["area_id", *(columns[name.lower()] for name in wanted), VINTAGE]))
    if not all(is_same_census(each, str(warehouse.vintage())) for each in rows[VINTAGE].unique()):
        raise InputError("The attributes were loaded for block groups of another vintage. Load them again.")
    return rows.drop(VINTAGE)


def _for_each_area(ids: pl.Series, attributes: pl.DataFrame, name: str) -> pl.Series:
    """From the area's own level if that has the attribute, else from the next coarser, else what its parts share."""
    given = pl.DataFrame({"area_id": attributes["area_id"], "value": attributes[name]}).drop_nulls()
    levels, areas, found = set(given["area_id"].str.len_bytes()), ids.to_frame(), []

    def of_length(digits: int) -> pl.DataFrame:
        return areas.filter(AREA.str.len_bytes() == digits)

    for digits in LEVELS.values():
        if holding := [level for level in levels if level <= digits]:
            found.append(
                of_length(digits)
                .join(given, left_on=AREA.str.head(max(holding)), right_on="area_id")
                .select(AREA, "value")
            )
        elif levels:
            parts = of_length(min(levels)).join(given, "area_id", "left").group_by(AREA.str.head(digits))
            found.append(parts.agg(value=pl.when(pl.col("value").n_unique() == 1).then(pl.first("value"))))
    return areas.join(pl.concat([given.clear(), *found]), "area_id", "left", maintain_order="left")["value"].alias(name)


def with_areas(answers: pl.DataFrame, areas: pl.DataFrame) -> pl.DataFrame:
    """The answers with their areas' CENTRE and attributes."""
    return answers.hstack(areas.drop("area_id", SIZE).gather(positions_in(areas["area_id"], answers["area_id"])))
