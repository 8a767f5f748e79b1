"""An invented town's boundaries, bid logs and true positions, for the demo, the tests and the benchmarks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from hyperlocal_spark.simulation.people import settle
from hyperlocal_spark.simulation.streets import write_block_groups
from hyperlocal_spark.simulation.traffic import simulate_day

PEOPLE_PER_TOWN = 4000
NO_ESTIMATE = -666_666_666  # The Census Bureau's.
TRUTH = pa.schema({"request_id": pa.string(), "lat": pa.float64(), "lon": pa.float64()})


@dataclass(frozen=True)
class Town:
    folder: Path
    boundaries: Path
    requests: dict[date, int]

    @property
    def logs(self) -> str:
        """For --logs."""
        return str(self.folder / "logs" / "{date}")

    def logs_of(self, day: date) -> Path:
        return self.folder / "logs" / str(day)

    def truth_of(self, day: date) -> Path:
        return self.folder / "truth" / f"{day}.parquet"


def write_incomes(town: Town) -> Path:
    """Invented incomes and markets by block group, as data.census.gov would save them."""
    areas = pq.read_table(town.boundaries)
    sizes = shapely.area(shapely.from_wkb(areas["geometry"].to_numpy()))
    wealth = 0.3 * np.log(sizes / np.median(sizes)) + np.random.default_rng(0).normal(0, 0.2, len(sizes))
    incomes = np.where(np.arange(len(sizes)) % 50, (70_000 * np.exp(wealth / 2)).round(-2).astype(int), NO_ESTIMATE)
    rows = (
        f"1500000US{geoid},{income},Market {geoid[3:5]}"
        for geoid, income in zip(areas["geoid"].to_pylist(), incomes, strict=True)
    )
    path = town.folder / "incomes.csv"
    path.write_text("\n".join(["GEO_ID,median_income,market", "Geography,Median household income,Market", *rows, ""]))
    return path


def write_town(
    folder: Path, days: Sequence[date], people: int = 3000, seed: int = 1, boundaries: Path | None = None
) -> Town:
    """Writes about 20 requests a person a day. A day's logs do not depend on which other days are asked for.

    More people get more towns. `boundaries` settles them instead on the block groups of a GeoParquet file in longitude
    and latitude, by its `population` column if it has one.
    """
    town = Town(folder, boundaries or folder / "boundaries.parquet", {})
    (folder / "truth").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    if boundaries is None:
        write_block_groups(town.boundaries, math.ceil(people / PEOPLE_PER_TOWN), rng)
    areas = pq.read_table(town.boundaries)
    population = areas["population"].fill_null(0) if "population" in areas.column_names else np.ones(len(areas))
    residents = settle(shapely.from_wkb(areas["geometry"].to_numpy()), np.asarray(population, float), people, rng)
    for day in days:
        town.logs_of(day).mkdir(parents=True, exist_ok=True)
        for earlier in town.logs_of(day).glob("part-*.parquet"):
            earlier.unlink()
        with pq.ParquetWriter(town.truth_of(day), TRUTH, use_dictionary=False) as truths:
            for part, (logs, truth) in enumerate(simulate_day(residents, day, seed)):
                pq.write_table(logs, town.logs_of(day) / f"part-{part:03}.parquet", row_group_size=1 << 18)
                truths.write_table(truth)
                town.requests[day] = town.requests.get(day, 0) + len(logs)
    return town
