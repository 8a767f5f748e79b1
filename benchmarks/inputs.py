"""The benchmark's inputs, in the current folder. Whatever is missing is simulated.

boundaries.parquet      block groups; dense.parquet has them at TIGER/Line's number and detail
big/logs/DATE           flat Parquet, for two days; openrtb/logs/DATE has the first as gzipped OpenRTB
small/logs/DATE         a tenth of the people, for the first day; placeholder/ and hot-ip/ are skewed copies
"""

import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import duckdb
import openrtb

from hyperlocal_spark.simulation.town import write_town

FIRST, SECOND = date(2026, 10, 1), date(2026, 10, 2)
HERE = Path(__file__).absolute().parent
BOUNDARIES, DENSE = "boundaries.parquet", "dense.parquet"
HOT_IP = "23.45.67.89"
SKEWS = {
    "placeholder": "if(hash(request_id) % 2 = 0, 'not-set', nuid) AS nuid",
    "hot-ip": f"if(hash(nuid) % 2 = 0, '{HOT_IP}', ip) AS ip",
}


def make_inputs(people: int, commands: str) -> None:
    """The variants are made only if the commands name them."""
    given = Path(BOUNDARIES) if Path(BOUNDARIES).exists() else None
    if not Path("big").exists():
        town = write_town(Path("big"), [FIRST, SECOND], people, boundaries=given)
        shutil.rmtree("big/truth")
        given = given or shutil.copy(town.boundaries, Path(BOUNDARIES))
    if not Path("small").exists():
        write_town(Path("small"), [FIRST], people // 10, boundaries=given)
    if "openrtb" in commands and not Path("openrtb").exists():
        print("Writing the first day as OpenRTB ...", flush=True)
        openrtb.write(f"big/logs/{FIRST}", f"openrtb/logs/{FIRST}")
    if DENSE in commands and not Path(DENSE).exists():
        subprocess.run([sys.executable, HERE / "densify.py", BOUNDARIES, DENSE], check=True)
    for name, change in SKEWS.items():
        if name in commands and not Path(name).exists():
            Path(name, "logs").mkdir(parents=True)
            skewed = duckdb.sql(f"SELECT * REPLACE ({change}) FROM 'small/logs/{FIRST}/*.parquet'")
            skewed.write_parquet(f"{name}/logs/{FIRST}", per_thread_output=True)


def find_home(logs: str) -> str:
    rows = f"FROM '{logs}/logs/{FIRST}/*.parquet' WHERE connection_type = 2 AND lat IS NOT NULL AND ip NOT LIKE '%.0'"
    return duckdb.sql(f"SELECT mode(ip) FROM ({rows} LIMIT 10000)").fetchall()[0][0]
