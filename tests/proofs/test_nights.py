"""The real job, night after night."""

import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from hyperlocal_spark.simulation.town import write_town
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.proofs.processes import run
from tests.warehouse.invented import october, publish, served, statuses

pytestmark = pytest.mark.proof


@pytest.fixture
def town(tmp_path):
    return write_town(tmp_path / "town", [october(number) for number in range(1, 31)], people=60)


@pytest.fixture
def nightly(spark, hyperlocal, town):
    def run_days(warehouse, *arguments, code=0):
        boundaries = () if warehouse.vintage() else ("--boundaries", town.boundaries)
        outcome = hyperlocal("run", "--logs", town.logs, "--warehouse", warehouse.uri, *boundaries, *arguments)
        assert outcome[0] == code, outcome
        return outcome[1] + outcome[2]

    return run_days


def test_deltalake_reads_every_table_after_thirty_days(nightly, tmp_path):
    warehouse = Warehouse(tmp_path / "warehouse")
    nightly(warehouse, "--date", "2026-10-01..2026-10-20", "--method", "paper-min-iat")
    nightly(warehouse, "--date", "2026-10-21..2026-10-30", "--set", "retention.evidence_days=5")
    read = {
        table: pa.table(DeltaTable(warehouse.stored(table).uri).scan())
        for table in tables.ALL
        if table not in (tables.FORGOTTEN, tables.SENSITIVE_PLACES, tables.ATTRIBUTES)
    }
    assert read[tables.DAYS]["status"].to_pylist() == ["published"] * 30
    assert read[tables.BLOCK_GROUPS].num_rows > 0
    assert len(read[tables.FUNNEL]["day"].unique()) == 30
    for table in tables.PERSONAL:
        first = 25 if table == tables.IP_EVIDENCE else 24  # All of the 24th's evidence is over five days old.
        assert sorted(read[table]["day"].unique().to_pylist()) == [october(number) for number in range(first, 31)]
        assert len(list(Path(warehouse.stored(table).uri, "_delta_log").iterdir())) == 3
    assert pc.min(read[tables.IP_EVIDENCE]["last_seen"]).as_py() == october(25)
    assert "already pruned" in nightly(warehouse, "--date", october(24), code=2)


def test_a_backfill_and_a_repair_both_equal_the_nightly_runs(nightly, town, tmp_path):
    in_turn, backfilled = Warehouse(tmp_path / "in turn"), Warehouse(tmp_path / "backfilled")
    for number in (1, 2, 3):
        nightly(in_turn, "--date", october(number))

    late = shutil.move(town.logs_of(october(2)), tmp_path / "late")
    nightly(backfilled, "--date", "2026-10-01..2026-10-03", code=2)
    nightly(backfilled, "--date", october(3))
    shutil.move(late, town.logs_of(october(2)))
    assert "2026-10-01 is already published" in nightly(backfilled, "--date", "2026-10-01..2026-10-02")
    assert statuses(backfilled) == [(1, "published"), (2, "published"), (3, "stale")]
    assert backfilled.latest().day == october(3)
    nightly(backfilled, "--stale")
    assert served(backfilled) == served(in_turn)


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=8m", "none", folder)
    yield folder
    run("umount", "--lazy", folder)


@contextmanager
def nearly_full(disk, spare_kb):
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - spare_kb * 1024))
    yield
    (disk / "ballast").unlink()


def test_a_disk_that_fills_under_spark_leaves_the_last_day_serving(nightly, disk, tmp_path):
    warehouse = Warehouse(disk / "warehouse")
    nightly(warehouse, "--date", october(1))
    before = served(warehouse)
    roomy = Warehouse(shutil.copytree(warehouse.uri, tmp_path / "roomy"))
    nightly(roomy, "--date", october(2))
    with nearly_full(disk, 40), pytest.raises(Exception, match="No space left"):
        nightly(warehouse, "--date", october(2))
    assert served(warehouse) == before
    nightly(warehouse, "--date", october(2))
    assert served(warehouse) == served(roomy)


def test_a_disk_that_fills_at_any_page_shows_all_or_nothing(disk, tmp_path):
    first, roomy = Warehouse(tmp_path / "first"), Warehouse(tmp_path / "roomy")
    publish(first, 1)
    publish(roomy, 1, 2)
    states, shown = [served(first), served(roomy)], []
    for spare_kb in range(0, 100, 4):
        warehouse = Warehouse(shutil.copytree(first.uri, disk / "warehouse"))
        with nearly_full(disk, spare_kb), suppress(OSError, DeltaError):
            publish(warehouse, 2)
        shown.append(states.index(served(warehouse)))
        publish(warehouse, 2)
        assert served(warehouse) == states[1]
        shutil.rmtree(warehouse.uri)
    assert (shown[0], shown[-1]) == (0, 1)
