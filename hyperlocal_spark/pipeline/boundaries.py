"""Stores block groups in the warehouse."""

from collections.abc import Sequence
from pathlib import Path

from hyperlocal_spark.geography.boundaries import Boundaries, add_boundaries, holds_all_of, read_boundaries
from hyperlocal_spark.runtime.progress import stage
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
            return boundaries
        stored = warehouse.block_groups_arrow(["geoid", "geometry", "vintage", "source"])
        return add_boundaries(stored, boundaries, in_use=any(record.serving for record in warehouse.days()))
