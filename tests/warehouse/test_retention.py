from pathlib import Path

import pytest
from deltalake import DeltaTable

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.settings.operations import Gate, Retention
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.warehouse.invented import files_under, october, publish, result, run_nightly, served, statuses

TWO_DAYS = Retention(graph_days=2)


def prune(warehouse, retention=TWO_DAYS, **options):
    with warehouse.writer() as writer:
        return writer.prune(retention, **options)


def days_on_disk(warehouse, table):
    return sorted(int(folder.name[-2:]) for folder in Path(warehouse.uri, table.name).glob("day=*"))


def test_seven_days_are_kept_counted_from_the_newest(warehouse):
    publish(warehouse, 2, 3, 9, 1)
    assert prune(warehouse, Retention()) == [october(1), october(2)]
    assert all(days_on_disk(warehouse, table) == [3, 9] for table in tables.PERSONAL)
    assert warehouse.read_arrow(tables.FUNNEL, october(1)).num_rows == 1
    with pytest.raises(InputError, match="pruned"):
        warehouse.read_arrow(tables.LOOKUP, october(2))


def test_old_evidence_leaves_the_snapshots_that_are_kept(warehouse):
    publish(warehouse, 1, 2, 3)
    prune(warehouse, Retention())
    assert [warehouse.read_arrow(tables.IP_EVIDENCE, october(number)).num_rows for number in (1, 2, 3)] == [1, 2, 2]
    assert not any("last_seen=2026-09-02" in name for name in files_under(warehouse.uri))


def test_nothing_is_left_but_the_current_files_and_one_checkpoint(warehouse):
    publish(warehouse, 1, 1, 2, 3)
    lookup = Path(warehouse.uri, "lookup")
    for litter in ("day=2026-10-03/.part.crc", "day=2026-10-03/part.parquet#1", "_temporary/0/x", "_delta_log/.9.tmp"):
        (lookup / litter).parent.mkdir(parents=True, exist_ok=True)
        (lookup / litter).write_text("left behind")
    prune(warehouse)
    table = DeltaTable(lookup)
    log = [f"{table.version():020}.json", f"{table.version():020}.checkpoint.parquet", "_last_checkpoint"]
    live = {str(Path(uri).relative_to(lookup)) for uri in table.file_uris()}
    assert set(files_under(lookup)) == live | {f"_delta_log/{name}" for name in log}
    assert len(live) == 2


@pytest.mark.parametrize(
    "spelling", ["{}/link", "{}/link/../warehouse/", "file://{}//warehouse", "file:{}/./warehouse"]
)
def test_no_spelling_of_the_path_makes_a_live_file_look_old(warehouse, tmp_path, spelling):
    (tmp_path / "link").symlink_to(warehouse.uri)
    respelled = Warehouse(spelling.format(tmp_path))
    publish(respelled, 1, 1)
    before = served(warehouse)
    prune(respelled)
    assert (served(warehouse), warehouse.vintage()) == (before, "2020")


def test_pruning_again_changes_nothing(warehouse):
    publish(warehouse, 1, 2, 3)
    prune(warehouse)
    before = files_under(warehouse.uri)
    assert prune(warehouse) == []
    assert files_under(warehouse.uri) == before


def test_as_of_prunes_a_warehouse_that_gets_no_more_days(warehouse, hyperlocal):
    publish(warehouse, 1, 2)
    code, out, _ = hyperlocal("prune", "--warehouse", warehouse.uri, "--as-of", october(40))
    assert (code, out, served(warehouse)) == (0, "Days pruned: 2026-10-01, 2026-10-02.\n", {})
    assert all(days_on_disk(warehouse, table) == [] for table in tables.PERSONAL)


def test_a_date_in_the_future_prunes_nothing(warehouse, hyperlocal, tmp_path):
    for number in (1, 2):
        publish(warehouse, number)
        hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
    before = files_under(tmp_path)
    code, _, error = hyperlocal(
        "prune", "--warehouse", warehouse.uri, "--as-of", "2962-10-03", "--exports", tmp_path / "out"
    )
    assert (code, "2962-10-03 is in the future" in error) == (2, True)
    assert files_under(tmp_path) == before


def test_the_newest_day_is_never_in_the_future(warehouse, hyperlocal):
    publish(warehouse, 90_000)
    codes = [hyperlocal("prune", "--warehouse", warehouse.uri, "--as-of", october(n))[0] for n in (90_000, 90_001)]
    assert codes == [0, 2]


@pytest.mark.parametrize("method", ["robust", "paper-min-iat"])
def test_after_missed_nights_a_day_can_be_run_again_and_rolled_back(warehouse, hyperlocal, tmp_path, method):
    run_nightly(warehouse, 1, 2, 9, 9, method=method)
    assert days_on_disk(warehouse, tables.LOOKUP) == [2, 9]
    for _ in range(2):
        assert hyperlocal("rollback", "--warehouse", warehouse.uri, "--date", october(9))[0] == 0
    code, out, _ = hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
    assert (code, "3 answers of 2026-10-02" in out) == (0, True)


def test_a_gap_is_filled_night_by_night_while_new_days_come_and_then_ages_out(warehouse, hyperlocal):
    run_nightly(warehouse, 1, 20, 21)
    for number in (2, 3):
        run_nightly(warehouse, number)
        hyperlocal("prune", "--warehouse", warehouse.uri)
    run_nightly(warehouse, *(day.day for day in warehouse.stale_days()))
    assert {status for _, status in statuses(warehouse)} == {"published"}
    assert [record.depends_on for record in warehouse.days()] == [None, *map(october, (1, 2, 3, 20))]
    assert days_on_disk(warehouse, tables.NODES) == [3, 20, 21]
    run_nightly(warehouse, 26)
    assert days_on_disk(warehouse, tables.NODES) == [20, 21, 26]


def test_a_gap_longer_than_the_evidence_lasts_keeps_nothing_and_can_still_be_filled(warehouse):
    run_nightly(warehouse, 1, 40)
    assert days_on_disk(warehouse, tables.NODES) == [october(40).day]
    run_nightly(warehouse, 20, 40)
    assert [record.depends_on for record in warehouse.days()] == [None, None, october(20)]


def test_the_shortest_retention_keeps_what_the_newest_day_rests_on(warehouse):
    run_nightly(warehouse, 1, 2, 3)
    assert prune(warehouse, Retention(graph_days=1)) == [october(1)]


def test_a_rerun_whose_history_is_pruned_is_refused_but_a_new_day_is_not(warehouse):
    publish(warehouse, 1, 2, 3)
    prune(warehouse)
    with pytest.raises(InputError, match=r"evidence of 2026-10-01, which is already pruned.*2026-10-01\.\.2026-10-03"):
        warehouse.history_for(october(2), TWO_DAYS)
    prune(warehouse, as_of=october(9))
    assert warehouse.history_for(october(9), TWO_DAYS) is None


def test_a_backfill_of_old_days_keeps_the_one_that_the_next_needs(warehouse):
    publish(warehouse, 9)
    with warehouse.writer() as writer:
        for number in (1, 2):
            writer.publish(result(number), Gate())
            writer.prune(TWO_DAYS, sparing=october(number))
            history = warehouse.history_for(october(number + 1), TWO_DAYS)
            assert warehouse.read_arrow(tables.IP_EVIDENCE, history.day).num_rows == 2
    assert days_on_disk(warehouse, tables.IP_EVIDENCE) == [2, 9]


def test_old_exports_go_when_asked_but_never_the_one_in_use(warehouse, hyperlocal, tmp_path):
    out = tmp_path / "exports"
    for number in (1, 2):
        publish(warehouse, number)
        hyperlocal("export", "--warehouse", warehouse.uri, "--out", out)
    (out / "2026-09-01_notes").mkdir()
    publish(warehouse, 20)
    assert "Snapshots deleted: 1." in hyperlocal("prune", "--warehouse", warehouse.uri, "--exports", out)[1]
    assert sorted(path.name[:10] for path in out.iterdir()) == ["2026-09-01", "2026-10-02", "latest.jso"]
