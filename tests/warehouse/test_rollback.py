"""`rollback` undoes a day's newest run, and erasure reaches the runs that it could bring back."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from hyperlocal_spark.errors import DayHeld
from hyperlocal_spark.settings.operations import Retention
from hyperlocal_spark.warehouse import tables
from tests.warehouse.invented import (
    ELSEWHERE,
    HOME,
    KEY,
    LARGE,
    OFFICE,
    SMALL,
    answer,
    files_under,
    funnel,
    october,
    publish,
    result,
    run_nightly,
    served,
    statuses,
)

FULL, SHORT = funnel(("alpha", "used", 9_000, 0)), funnel(("alpha", "used", 3, 0))


@pytest.fixture
def roll_back(warehouse, hyperlocal):
    def undo(number):
        code, out, error = hyperlocal("rollback", "--warehouse", warehouse.uri, "--date", october(number))
        assert code == 0, error
        return out

    return undo


def on_disk(warehouse, table, column):
    """What any file holds, whether or not the table names it."""
    files = Path(warehouse.uri, table.name).glob("day=*/**/*.parquet")
    return {value for file in files for value in pq.ParquetFile(file).read([column])[column].to_pylist()}


def test_a_held_rerun_is_discarded_and_the_good_run_goes_on_serving(warehouse, roll_back):
    publish(warehouse, *(result(number, funnel=FULL) for number in (1, 2, 3)))
    before = served(warehouse), warehouse.days()
    with pytest.raises(DayHeld):
        publish(warehouse, result(2, funnel=SHORT))
    out = roll_back(2)
    assert (served(warehouse), warehouse.days()) == before
    assert "held rerun is discarded" in out


def test_a_held_first_run_is_withdrawn(warehouse, roll_back):
    publish(warehouse, result(1, funnel=FULL), result(3, funnel=FULL))
    with pytest.raises(DayHeld):
        publish(warehouse, result(2, funnel=SHORT))
    roll_back(2)
    assert statuses(warehouse) == [(1, "published"), (2, "rolled back"), (3, "published")]


def test_each_published_rerun_gives_way_to_the_run_that_it_replaced(warehouse, roll_back):
    run_nightly(warehouse, 1, 2, 3)
    states = []
    for change in ({"home": LARGE}, {"home": ELSEWHERE, "method": "paper-min-iat"}):
        states.append((served(warehouse), warehouse.days()))
        run_nightly(warehouse, 2, **change)
    for state in reversed(states):
        roll_back(2)
        assert (served(warehouse), warehouse.days()) == state
    assert on_disk(warehouse, tables.LOCATIONS, "geoid") == {SMALL}


def test_a_run_that_comes_back_is_stale_until_what_it_rested_on_comes_back_too(warehouse, roll_back):
    publish(warehouse, 1, 2, 1, 2)
    roll_back(2)
    assert statuses(warehouse) == [(1, "published"), (2, "stale")]
    publish(warehouse, 2)
    roll_back(1)
    assert statuses(warehouse) == [(1, "published"), (2, "stale")]
    roll_back(2)
    assert statuses(warehouse) == [(1, "published"), (2, "published")]


def test_a_failed_run_loses_no_replaced_one(warehouse, roll_back):
    publish(warehouse, 1)
    before = served(warehouse)
    publish(warehouse, result(1, home=LARGE))
    with pytest.raises(KeyError):
        publish(warehouse, result(2, tables={tables.EDGES: pa.table({"wrong": [1]})}))
    roll_back(1)
    assert served(warehouse) == before


def test_forget_reaches_a_replaced_run_and_leaves_the_rest_of_it(warehouse, hyperlocal, roll_back):
    publish(warehouse, 1, result(1, tables={tables.LOOKUP: result(1, lookup=[answer(7, SMALL)]).tables[tables.LOOKUP]}))
    assert hyperlocal("forget", HOME, "--warehouse", warehouse.uri)[0] == 0
    for table in (tables.LOOKUP, tables.NODES, tables.LOCATIONS, tables.IP_EVIDENCE):
        assert KEY.of_text(HOME) not in on_disk(warehouse, table, "ip_key")
    roll_back(1)
    assert warehouse.read_arrow(tables.EDGES, october(1))["src"].to_pylist() == [2]
    assert warehouse.read_arrow(tables.IP_EVIDENCE, october(1))["ip_key"].to_pylist() == [KEY.of_text(OFFICE)]


def test_retention_reaches_a_replaced_run(warehouse, roll_back):
    publish(warehouse, result(1, home=ELSEWHERE), 1, result(2, home=LARGE), 2, 4)
    with warehouse.writer() as writer:
        writer.prune(Retention(graph_days=3))
    assert on_disk(warehouse, tables.LOCATIONS, "geoid") == {SMALL, LARGE}
    assert not any(f"last_seen={october(2 - 29)}" in name for name in files_under(warehouse.uri))
    roll_back(2)
    assert warehouse.read_arrow(tables.IP_EVIDENCE, october(2))["ip_key"].to_pylist() == [KEY.of_text(HOME)]
    roll_back(1)
    assert statuses(warehouse)[0] == (1, "rolled back")


def test_a_replaced_run_that_was_vacuumed_away_stops_neither_forget_nor_rollback(warehouse, hyperlocal, roll_back):
    publish(warehouse, 1, 1)
    DeltaTable(f"{warehouse.uri}/nodes").vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    assert hyperlocal("forget", HOME, "--warehouse", warehouse.uri)[0] == 0
    assert KEY.of_text(HOME) not in on_disk(warehouse, tables.LOOKUP, "ip_key")
    roll_back(1)
    assert statuses(warehouse) == [(1, "rolled back")]


def test_a_run_whose_row_lacks_the_newer_columns_comes_back_whole(warehouse, roll_back):
    publish(warehouse, 1, 2)
    before, days = served(warehouse), DeltaTable(f"{warehouse.uri}/days")
    rows = pa.table(days.scan())
    older = rows.select([name for name in rows.column_names if name not in ("replaced", "began_with")])
    write_deltalake(days, older, mode="overwrite", schema_mode="overwrite")
    publish(warehouse, result(1, home=LARGE))
    roll_back(1)
    assert served(warehouse) == before


def test_status_tells_when_the_replaced_runs_finished(warehouse, hyperlocal):
    first = publish(warehouse, 1)
    publish(warehouse, 1)
    (record,) = json.loads(hyperlocal("status", "--warehouse", warehouse.uri, "--json")[1])
    assert record["replaced"] == [str(first.finished_at)]
