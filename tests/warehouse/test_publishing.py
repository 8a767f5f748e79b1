import json
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.settings.logs import UpstreamHash
from hyperlocal_spark.settings.operations import Retention
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.warehouse.invented import (
    ELSEWHERE,
    HOME,
    KEY,
    LARGE,
    SMALL,
    block_groups,
    files_under,
    october,
    publish,
    result,
    statuses,
)


def home_on(warehouse, number):
    rows = warehouse.read_arrow(tables.LOOKUP, october(number), [("ip_key", "=", KEY.of_text(HOME))])
    return rows["geoid"].to_pylist()


def test_a_rerun_replaces_its_day_and_no_other(warehouse):
    publish(warehouse, 1, 2, result(2, home=LARGE))
    assert (home_on(warehouse, 1), home_on(warehouse, 2)) == ([SMALL], [LARGE])


def test_a_table_that_a_rerun_leaves_out_is_emptied(warehouse):
    record = publish(warehouse, 1, result(1, method="paper-min-iat"))
    assert warehouse.read_arrow(tables.IP_EVIDENCE, october(1)).num_rows == record.metrics["rows"]["ip_evidence"] == 0


def test_a_direct_reader_finds_each_table_at_the_version_in_days(warehouse):
    publish(warehouse, 1, result(2, home=LARGE))
    row = max(pa.table(DeltaTable(f"{warehouse.uri}/days").scan()).to_pylist(), key=lambda row: row["day"])
    lookup = DeltaTable(f"{warehouse.uri}/lookup", version=row["lookup_version"])
    assert pa.table(lookup.scan(predicate=f"day = '{row['day']}'"))["geoid"].to_pylist().count(LARGE) == 2
    assert (lookup.protocol().min_reader_version, lookup.protocol().min_writer_version) == (1, 2)


def test_a_backfilled_day_does_not_become_the_current_one(warehouse):
    publish(warehouse, 5, 2)
    assert warehouse.latest().day == october(5)


def test_a_rerun_makes_stale_the_days_that_took_its_evidence(warehouse):
    publish(warehouse, 1, 2, 3, result(4, method="paper-min-iat"), 5, 2)
    assert statuses(warehouse) == [(1, "published"), (2, "published"), (3, "stale"), (4, "published"), (5, "stale")]
    assert warehouse.stale_days() == [october(3), october(5)]


def test_a_day_that_comes_late_makes_stale_those_that_ran_without_it(warehouse):
    publish(warehouse, 1, 3, 2)
    assert warehouse.stale_days() == [october(3)]


def test_a_repair_includes_the_days_built_on_a_stale_one(warehouse):
    publish(warehouse, 1, 2, 1, 3)
    assert warehouse.stale_days() == [october(2), october(3)]


def test_the_papers_method_makes_nothing_stale_and_interrupts_no_memory(warehouse):
    publish(warehouse, 1, 3, result(2, method="paper-min-iat"), result(4, method="paper-min-iat"))
    assert warehouse.stale_days() == []
    assert warehouse.history_for(october(5), Retention()).day == october(3)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 2), st.sampled_from([SMALL, LARGE, ELSEWHERE, None, None])), max_size=8))
def test_any_runs_and_rollbacks_leave_what_a_stack_for_each_day_would(tmp_path_factory, steps):
    warehouse, expected = Warehouse(tmp_path_factory.mktemp("warehouse")), {}
    for number, home in steps:
        if home:
            publish(warehouse, result(number, home))
            expected.setdefault(number, []).append(home)
        elif expected.get(number):
            expected[number].pop()
            with warehouse.writer() as writer:
                writer.roll_back(october(number))
    homes = {day.day: home_on(warehouse, day.day) for day in warehouse.ledger().serving}
    assert homes == {number: runs[-1:] for number, runs in expected.items() if runs}


def test_a_day_knows_whether_it_was_made_from_the_same_things(warehouse):
    inputs, chosen = [{"path": "logs", "bytes": 10}], {"graph": {"radius_m": 100}, "spark": {"a": 1}}
    publish(warehouse, result(1, inputs=inputs, settings=chosen))
    record = warehouse.day(october(1))
    assert record.made_from(inputs, chosen | {"spark": {}})
    assert not record.made_from([{"path": "logs", "bytes": 11}], chosen)
    assert not record.made_from(inputs, {"graph": {"radius_m": 50}})


def test_a_run_leaves_its_metrics_and_no_spark_credentials(warehouse):
    publish(warehouse, result(1, settings={"spark": {"spark.hadoop.fs.s3a.secret.key": "hunter2"}}))
    (file,) = Path(warehouse.uri, "metrics").glob("*.json")
    assert json.loads(file.read_text())["metrics"]["rows"]["lookup"] == 4
    assert "hunter2" not in file.read_text() + repr(warehouse.days())


def test_another_secret_salt_or_vintage_is_refused(warehouse):
    publish(warehouse, 1)
    before = files_under(warehouse.uri)
    with pytest.raises(InputError, match="another secret"):
        warehouse.require_same_keys(Key(b"another"), None)
    with pytest.raises(InputError, match="another upstream hash"):
        publish(warehouse, result(2, keying=describe_keying(KEY.secret, UpstreamHash("md5", b"salt"))))
    with pytest.raises(InputError, match="vintage 2020"), warehouse.writer() as writer:
        writer.store_block_groups(block_groups("2010"))
    assert files_under(warehouse.uri) == before


def test_a_newer_format_is_refused(warehouse):
    publish(warehouse, 1)
    DeltaTable(f"{warehouse.uri}/days").alter.set_table_properties(
        {"hyperlocal.format": "2"}, raise_if_not_exists=False
    )
    with pytest.raises(InputError, match="Upgrade"):
        warehouse.days()


def test_a_writer_that_changes_nothing_creates_nothing(tmp_path):
    with Warehouse(tmp_path / "a" / "b").writer() as writer:
        writer.prune(Retention())
    assert list(tmp_path.iterdir()) == []


def test_a_folder_of_someone_elses_files_is_never_taken_for_a_table(tmp_path):
    (tmp_path / "locations").mkdir()
    (tmp_path / "locations" / "stores.csv").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        publish(Warehouse(tmp_path), 1)
    assert files_under(tmp_path) == {"locations/stores.csv": b"mine"}


def test_rollback_serves_the_day_before_and_says_what_to_repair(warehouse, hyperlocal, tmp_path):
    publish(warehouse, 1, 2, 3)
    hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out", "--date", october(2))
    code, out, _ = hyperlocal("rollback", "--warehouse", warehouse.uri, "--date", october(2))
    assert (code, statuses(warehouse)) == (0, [(1, "published"), (2, "rolled back"), (3, "stale")])
    assert "Stale days: 2026-10-03" in out
    assert f"{tmp_path}/out/2026-10-02_" in out
    assert warehouse.latest_before(october(3)).day == october(1)
    assert not any("day=2026-10-02" in name for name in files_under(warehouse.uri))
    assert hyperlocal("rollback", "--warehouse", warehouse.uri, "--date", october(2))[0] == 2


def test_status_shows_the_days_and_all_that_one_recorded(warehouse, hyperlocal):
    publish(warehouse, result(1, inputs=[{"path": "the-logs"}]), 2, result(1, inputs=[{"path": "late-logs"}]))
    overview = hyperlocal("status", "--warehouse", warehouse.uri)[1]
    assert all(fact in overview for fact in ("2026-10-02  stale", KEY.fingerprint, "2020", "run --stale"))
    assert "late-logs" in hyperlocal("status", "--warehouse", warehouse.uri, "--date", october(1))[1]
    records = json.loads(hyperlocal("status", "--warehouse", warehouse.uri, "--json")[1])
    assert [record["status"] for record in records] == ["published", "stale"]


@pytest.mark.parametrize("command", [["status"], ["prune"], ["rollback", "--date", "2026-10-01"], ["forget", HOME]])
def test_a_mistyped_warehouse_is_refused_and_not_created(command, hyperlocal, tmp_path):
    code, _, error = hyperlocal(*command, "--warehouse", tmp_path / "nowhere")
    assert (code, "no warehouse" in error, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("uri", ["", "folder[1]", "nothing://folder", __file__])
def test_a_place_that_cannot_hold_tables_is_refused(uri, hyperlocal):
    assert hyperlocal("status", "--warehouse", uri)[0] == 2
