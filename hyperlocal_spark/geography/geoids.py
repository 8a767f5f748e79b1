"""A block group's id and vintage, from whichever columns and names its file has."""

import re

import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.vector_files import Layer

GEOID_DIGITS = 12
WHOLE_IDS = ("geoid", "bkgpidfp", "geoidfq", "affgeoid", "censusblockgroup", "fips")
# The state, county, tract and block group: their digits, and their columns' names.
ID_PARTS = (
    (2, ("statefp", "state")),
    (3, ("countyfp", "county")),
    (6, ("tractce", "tract")),
    (1, ("blkgrpce", "blkgrp", "blkgroup")),
)
CENSUS_SUFFIXES = {"00": 2000, "10": 2010, "20": 2020}
STATES = dict(
    re.findall(
        r"([A-Z]{2})(\d\d)",
        "AL01 AK02 AZ04 AR05 CA06 CO08 CT09 DE10 DC11 FL12 GA13 HI15 ID16 IL17 IN18 IA19 KS20 KY21 LA22 ME23 MD24 "
        "MA25 MI26 MN27 MS28 MO29 MT30 NE31 NV32 NH33 NJ34 NM35 NY36 NC37 ND38 OH39 OK40 OR41 PA42 RI44 SC45 SD46 "
        "TN47 TX48 UT49 VT50 VA51 WA53 WV54 WI55 WY56 AS60 GU66 MP69 PR72 VI78",
    )
)


def read_geoids(layer: Layer) -> pl.Series:
    """Twelve digits for each shape."""
    parts = [(digits, _find_column(layer, names)) for digits, names in ID_PARTS]
    if whole := _find_column(layer, WHOLE_IDS):
        geoids = _with_leading_zero(_digits(layer, whole))
        if _well_formed(geoids).all():
            return geoids
    if all(column for _, column in parts):
        state, county, tract, group = (_digits(layer, column) for _, column in parts if column)
        tract = tract.str.pad_end(6, "0") if is_cartographic_2000(layer) else tract
        padded = [
            part.str.zfill(digits) for part, (digits, _) in zip((state, county, tract, group), parts, strict=True)
        ]
        geoids = pl.select(pl.concat_str(padded)).to_series()
    elif not whole:
        raise InputError(
            f"{layer.name} has no block-group id among its columns ({', '.join(layer.attributes.column_names)}). "
            "It needs GEOID, or STATEFP, COUNTYFP, TRACTCE and BLKGRPCE; a shapefile keeps them in its .dbf file."
        )
    if (wrong := geoids.filter(~_well_formed(geoids))).len():
        raise InputError(_describe_wrong_ids(layer.name, wrong))
    return geoids


def is_cartographic_2000(layer: Layer) -> bool:
    """Those files write tract 4001.00 as `4001`, and give each part of a block group a row of its own."""
    tract = _find_column(layer, ("tract",))
    if not (tract and _find_column(layer, ("blkgroup",))) or pl.Series(layer.attributes[tract]).dtype != pl.String:
        return False
    return _digits(layer, tract).str.len_chars().is_in([4, 6]).all()


def stated_census(layer: Layer) -> int | None:
    """The census whose ids the layer uses, if its columns or the Bureau's file name tell."""
    id_column = _find_column(layer, WHOLE_IDS) or _find_column(layer, ID_PARTS[-1][1]) or ""
    if id_column[-2:] in CENSUS_SUFFIXES:
        return CENSUS_SUFFIXES[id_column[-2:]]
    if is_cartographic_2000(layer):
        return 2000
    # Any other year in a name may be that of an export or a survey.
    published = re.search(r"(?<![a-z])(?:tl|cb|gz)_(20\d\d)_", f"{layer.title} {layer.name}".lower())
    return census_of(int(published[1])) if published else None


def census_of(year: int) -> int:
    """Block groups are redrawn once a decade: the files of 2019 hold those of 2010."""
    if not 1990 <= year < 2100:
        raise InputError(f"{year} is not the year of a Census file. Give one such as 2020.")
    return year - year % 10


def _find_column(layer: Layer, names: tuple[str, ...]) -> str | None:
    columns = {re.sub(r"[\W_]", "", column.lower()): column for column in layer.attributes.column_names}
    spellings = (name + suffix for name in names for suffix in ("", *reversed(CENSUS_SUFFIXES)))
    return next((columns[spelling] for spelling in spellings if spelling in columns), None)


def _digits(layer: Layer, column: str) -> pl.Series:
    """As text, without the `1500000US` of a qualified id or the `.0` of a float."""
    return pl.Series(layer.attributes[column]).cast(pl.String).str.strip_chars().str.replace_all(r"^\d+US|\.0*$", "")


def _with_leading_zero(ids: pl.Series) -> pl.Series:
    """Restores the zero that a number loses. Tracts have 11 digits too, so the ids must read better with it."""
    short = ids.filter(ids.str.len_chars() == GEOID_DIGITS - 1)
    if short.len() == ids.len() and not _are_block_groups_without_zero(short):
        return ids
    return ids.zip_with(ids.str.len_chars() != GEOID_DIGITS - 1, "0" + ids)


def _are_block_groups_without_zero(ids: pl.Series) -> bool:
    if not ("0" + ids.str.head(1)).is_in(list(STATES.values())).all():
        return False
    if not ids.str.head(2).is_in(list(STATES.values())).all():
        return True
    # Block groups count from 1 within a tract, and hardly any is numbered 0; the codes of many tracts end in 00.
    last = ids.str.tail(1)
    every_tract_has_a_first = ids.str.head(-1).n_unique() * 0.9 <= (last == "1").sum()
    return bool(every_tract_has_a_first and (last == "0").sum() <= 0.1 * ids.len())


def _well_formed(geoids: pl.Series) -> pl.Series:
    return geoids.str.contains(f"^[0-9]{{{GEOID_DIGITS}}}$").fill_null(False)


def _describe_wrong_ids(name: str, wrong: pl.Series) -> str:
    example = wrong[0] or ""
    others = {2: "states", 4: "counties", 5: "counties", 10: "tracts", 11: "tracts", 14: "blocks", 15: "blocks"}
    if example.isdigit() and len(example) in others:
        return (
            f"{name} holds {others[len(example)]}, not block groups: {example} is not a 12-digit id. "
            "Give the Bureau's block-group file, which has `bg` in its name."
        )
    return f"{wrong.len():,} of the ids in {name} are not 12 digits, such as {example[:20]!r}. Correct or remove them."
