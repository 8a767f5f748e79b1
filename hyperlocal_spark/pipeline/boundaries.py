"""Stores block groups in the warehouse."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.boundaries import Boundaries, add_boundaries, holds_all_of, read_boundaries
from hyperlocal_spark.geography.geoids import census_of
from hyperlocal_spark.runtime.progress import log, stage
from hyperlocal_spark.settings.geography import UNSTATED
from hyperlocal_spark.warehouse import Warehouse


def load_boundaries(
    paths: Sequence[str | Path], warehouse_uri: str | Path, vintage: int | None = None, replace: bool = False
) -> Boundaries | None:
    """Adds these files' block groups to the stored ones, or with `replace` stores them alone.

    Returns all that the warehouse then has, or None if it had these files already.
    """
    warehouse = Warehouse(warehouse_uri)
    with warehouse.writer() as writer:
        boundaries = boundaries_to_store(paths, warehouse, vintage, replace)
        if boundaries is not None:
            with stage("Storing block groups"):
                writer.store_block_groups(boundaries.table)
    return boundaries


def state_vintage(warehouse: Warehouse, year: int) -> str:
    """Names the census of block groups that were loaded without one, and of the days that used them."""
    vintage = str(census_of(year))
    with warehouse.writer() as writer:
        stored = warehouse.block_groups_arrow()
        if (present := stored["vintage"][0].as_py()) != vintage and UNSTATED not in present:
            raise InputError(f"The warehouse's block groups are of {present}. To change them, load with --replace.")
        position = stored.schema.get_field_index("vintage")
        writer.store_block_groups(stored.set_column(position, "vintage", pa.repeat(vintage, len(stored))))
    return vintage


def boundaries_to_store(
    paths: Sequence[str | Path], warehouse: Warehouse, vintage: int | None = None, replace: bool = False
) -> Boundaries | None:
    """What `load_boundaries` would store and return, read and checked. Writes nothing."""
    adding = not replace and warehouse.vintage() is not None
    if adding and holds_all_of(warehouse.block_groups_arrow(["source"]), paths, vintage):
        return None
    with stage("Reading boundaries"):
        boundaries = read_boundaries(paths, vintage)
        if not adding:
            if UNSTATED in boundaries.vintage:
                log.warning(
                    "The boundaries state no vintage, and are taken to be of one census. "
                    "Name it with `hyperlocal boundaries vintage YEAR`."
                )
            return boundaries
        stored = warehouse.block_groups_arrow(["geoid", "geometry", "vintage", "source"])
        return add_boundaries(stored, boundaries)
