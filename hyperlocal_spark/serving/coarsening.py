"""Makes the lookup's answers fewer or coarser before they leave the warehouse."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hyperlocal_spark.warehouse.tables import LEVELS, LOOKUP


@dataclass(frozen=True)
class Coarsening:
    min_confidence: float | None = None
    level: str = "block_group"  # The finest to give.
    min_area_km2: float | None = None


def large_areas(block_groups: pa.Table, min_area_km2: float) -> pa.Array:
    """The ids of the block groups, tracts and counties that exceed the size."""
    areas = pa.concat_tables(
        pa.table({"id": pc.utf8_slice_codeunits(block_groups["geoid"], 0, length), "m2": block_groups["area_m2"]})
        for length in LEVELS.values()
    )
    sizes = areas.group_by("id").aggregate([("m2", "sum")])
    return sizes.filter(pc.field("m2_sum") > min_area_km2 * 1e6)["id"].combine_chunks()


def coarsen(rows: pa.Table, rule: Coarsening, allowed: pa.Array | None) -> pa.Table:
    """Gives each answer its finest `allowed` area. Rows with no area stay, since they stop a bidder's search."""
    if rule.min_confidence is not None:
        rows = rows.filter(pc.field("area_id").is_null() | (pc.field("confidence") >= rule.min_confidence))
    nothing = pa.scalar(None, pa.string())
    area = level = pa.nulls(rows.num_rows, pa.string())
    for name, length in reversed(LEVELS.items()):
        if length > LEVELS[rule.level]:
            break
        candidate = pc.utf8_slice_codeunits(rows["area_id"], 0, length)
        fits = pc.equal(pc.utf8_length(candidate), length).fill_null(False)
        if allowed is not None:
            fits = pc.and_(fits, pc.is_in(candidate, allowed))
        area, level = pc.if_else(fits, candidate, area), pc.if_else(fits, name, level)
    changed = {"level": level, "area_id": area, "geoid": pc.if_else(pc.equal(level, "block_group"), area, nothing)}
    for name in ("confidence", "radius_m"):
        changed[name] = pc.if_else(pc.is_valid(area), rows[name], pa.scalar(None, pa.float64()))
    return pa.table({name: changed.get(name, rows[name]) for name in LOOKUP.columns}, LOOKUP.schema)
