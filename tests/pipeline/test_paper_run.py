"""One day by the paper's method, through the commands."""

import shutil
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from hyperlocal_spark import api
from hyperlocal_spark.runtime.buckets import Rows
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.bids import CELL, DAY, bid, geoid, inside, save_grid, save_logs

SETTINGS = api.load_settings(overrides=["inference.method=paper-min-iat"])
BIDS = {
    "zero gap": [bid("a", "23.0.0.1", 100, inside(0, 0)), bid("a", "23.0.0.2", 100)],
    "an hour": [bid("b", "23.0.1.1", 0, inside(1, 1)), bid("b", "23.0.1.2", 3600)],
    "over an hour": [bid("c", "23.0.2.1", 0, inside(1, 2)), bid("c", "23.0.2.2", 3600.001)],
    "two far neighbours": [
        bid("d", "23.0.3.1", 0, inside(3, 0)),
        bid("d", "23.0.3.3", 10_000, inside(3, 4)),
        bid("d", "23.0.3.2", 5000),
    ],
    "border": [bid("e", "23.0.4.1", 0, (inside(4, 0)[0], -74 + 5 * CELL)), bid("e", "23.0.4.2", 7)],
    "offshore": [bid("f", "23.0.5.1", 0, (39.5, -70.5)), bid("f", "23.0.5.2", 5)],
    "cellular": [bid("g", "23.0.6.1", 0, inside(6, 6)), bid("g", "23.0.6.2", 5, connection_type=6)],
    "own fix": [bid("h", "23.0.7.1", 0, inside(7, 7), connection_type=6)],
    "own fix on a border": [bid("l", "23.0.7.2", 0, (inside(4, 0)[0], -74 + 5 * CELL), connection_type=6)],
    "own fix offshore": [bid("m", "23.0.7.3", 0, (39.5, -70.5), connection_type=6)],
    "opted out": [bid("i", "23.0.0.1", 0, inside(0, 0), lmt=1)],
    "opted out once": [bid("n", "23.0.8.1", 9, lmt=1, ssp="west"), bid("n", "23.0.8.2", 0, inside(8, 8))],
    "bad address": [bid("j", "nonsense", 0)],
}
ROWS = [row | {"app": case} for case, rows in BIDS.items() for row in rows]


@pytest.fixture(scope="module")
def folder(spark, key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    save_logs(folder / "logs", [*ROWS, bid("k", "23.0.0.1", 60, inside(9, 9), day=DAY + timedelta(1))])
    api.run_day(
        spark, DAY, folder / "logs", folder / "w", key, SETTINGS, boundaries=[save_grid(folder / "grid.parquet")]
    )
    return folder


@pytest.fixture(scope="module")
def enriched(spark, key, folder):
    return api.enrich_day(spark, DAY, folder / "logs", folder / "w", key, keep=["app"]).collect()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("case", "expected", "source"),
    [
        ("zero gap", geoid(0, 0), "inferred"),
        ("an hour", geoid(1, 1), "inferred"),
        ("over an hour", None, None),
        ("two far neighbours", geoid(3, 2), "inferred"),
        ("border", geoid(4, 4), "inferred"),
        ("offshore", None, None),
        ("cellular", geoid(6, 6), "inferred"),
        ("own fix", geoid(7, 7), "fix"),
        ("own fix on a border", geoid(4, 4), "fix"),
        ("own fix offshore", None, None),
        ("opted out", None, None),
        ("opted out once", None, None),
        ("bad address", None, None),
    ],
)
def test_the_last_request_of_each_case_gets_its_block_group(enriched, case, expected, source):
    last = max(
        (row for row in enriched if ROWS[int(row.request_id)]["app"] == case), key=lambda row: int(row.request_id)
    )
    assert (last.geoid, last.area_id, last.location_source) == (expected, expected, source)


def test_enrich_has_each_row_of_the_day_once(enriched):
    assert sorted(int(row.request_id) for row in enriched) == list(range(len(ROWS)))


def test_kept_columns_of_any_type_come_through_unchanged(spark, key, folder, hyperlocal, tmp_path):
    extras = {
        "price": "CAST(1.25 AS decimal(6, 3))",
        "tags": "map('a', array(1))",
        "imp": "array(struct(1 AS w))",
        "on": "DATE'2026-01-02'",
        "clock": "TIMESTAMP_NTZ'2026-01-02 03:04:05'",
        "raw": "X'00ff'",
    }
    logs = spark.read.parquet(str(folder / "logs")).selectExpr(
        "*", *(f"{sql} AS `{name}`" for name, sql in extras.items())
    )
    logs.write.parquet(str(tmp_path / "logs"))
    kept = api.enrich_day(spark, DAY, tmp_path / "logs", folder / "w", key, keep=list(extras))
    arguments = ("--logs", tmp_path / "logs", "--warehouse", folder / "w", "--out", tmp_path / "out")
    assert hyperlocal("enrich", "--date", DAY, *arguments, "--keep", ",".join(extras))[0] == 0
    written = spark.read.parquet(str(tmp_path / "out"))
    assert {row.price is None for row in kept.collect()} == {True, False}  # The opt-outs keep nothing.
    assert kept.where("request_id = '0'").select(*extras).first() == logs.select(*extras).first()
    assert (written.dtypes, written.sort("request_id").collect()) == (kept.dtypes, kept.sort("request_id").collect())


def test_enrich_refuses_an_upstream_hash_that_the_day_did_not_run_with(spark, key, folder):
    settings = api.load_settings(overrides=["logs.ip_hash=md5"])
    with pytest.raises(api.InputError, match="hash"):
        api.enrich_day(spark, DAY, folder / "logs", folder / "w", key, settings)


def test_the_funnel_adds_up_to_the_rows_read(folder):
    assert sum(DeltaTable(folder / "w/funnel").to_pyarrow_dataset().to_table()["requests"].to_pylist()) == len(ROWS) + 1


def test_the_graph_can_be_rebuilt(spark, folder):
    assert api.read_graph(spark, folder / "w", DAY).triplets.count() == 8


def test_no_table_holds_an_address(folder):
    stored = "".join(str(pq.read_table(path).to_pylist()) for path in (folder / "w").rglob("*.parquet"))
    assert geoid(0, 0) in stored
    assert "23.0." not in stored


def test_a_bidder_gets_yesterdays_fixed_ips_and_enrich_replaces_its_own_output(folder, hyperlocal, tmp_path):
    for _ in range(2):
        arguments = ("--logs", folder / "logs", "--warehouse", folder / "w", "--out", tmp_path, "--lookup-only")
        assert hyperlocal("enrich", "--date", DAY + timedelta(1), *arguments)[0] == 0
    assert pq.read_table(tmp_path)["geoid"].to_pylist() == [geoid(0, 0)]


def test_a_failed_enrich_leaves_the_earlier_output_and_nothing_else(folder, hyperlocal, tmp_path, monkeypatch):
    def enrich(logs):
        return hyperlocal(
            "enrich", "--date", DAY, "--logs", logs, "--warehouse", folder / "w", "--out", tmp_path / "out"
        )

    def write_then_fail(rows):
        collect(rows)
        raise OSError("The last task found the disk full.")

    assert enrich(folder / "logs")[0] == 0
    before, collect = contents(tmp_path / "out"), Rows.collect
    code, _, message = enrich(save_logs(tmp_path / "later", [bid("k", "23.0.0.1", 60, day=DAY + timedelta(1))]))
    assert (code, "hold no rows" in message) == (2, True)
    monkeypatch.setattr(Rows, "collect", write_then_fail)
    with pytest.raises(OSError, match="disk full"):
        enrich(folder / "logs")
    assert contents(tmp_path / "out") == before


def test_enrich_places_own_fixes_by_the_rule_that_the_day_ran_with(spark, key, folder, tmp_path):
    just_offshore = (inside(0, 0)[0], -74 - CELL / 10)
    logs = save_logs(tmp_path / "logs", [bid("a", "23.0.0.1", 0, just_offshore, connection_type=6)])
    settings = api.load_settings(overrides=["inference.method=paper-min-iat", "geography.assign=centroid"])
    api.run_day(spark, DAY, logs, tmp_path / "w", key, settings, boundaries=[folder / "grid.parquet"], force=True)
    assert api.enrich_day(spark, DAY, logs, tmp_path / "w", key).first().geoid == geoid(0, 0)


def test_enrich_leaves_a_folder_of_other_files_alone(folder, hyperlocal, tmp_path):
    before = contents(save_logs(tmp_path, ROWS))
    code, _, message = hyperlocal(
        "enrich", "--date", DAY, "--logs", folder / "logs", "--warehouse", folder / "w", "--out", tmp_path
    )
    assert (code, contents(tmp_path)) == (2, before)
    assert "new or empty folder" in message


@pytest.mark.proof
def test_a_rerun_whose_result_is_empty_empties_that_day_and_no_other(folder, hyperlocal, tmp_path):
    warehouse, later = shutil.copytree(folder / "w", tmp_path / "w"), DAY + timedelta(1)
    options = ("--warehouse", warehouse, "--method", "paper-num-moves", "--force")
    assert hyperlocal("run", "--date", later, "--logs", folder / "logs", *options)[0] == 0
    code, summary, _ = hyperlocal(
        "run", "--date", DAY, "--logs", save_logs(tmp_path / "none", BIDS["opted out"]), *options
    )
    assert (code, "0 used of 1 read (1 opt_out_lmt)" in summary) == (0, True)
    for table in (tables.NODES, tables.EDGES, tables.LOCATIONS, tables.LOOKUP):
        assert len(Warehouse(warehouse).read_arrow(table, DAY)) == 0
    assert DeltaTable(warehouse / "locations").to_pyarrow_dataset().to_table().select(["day", "geoid"]).to_pylist() == [
        {"day": later, "geoid": geoid(9, 9)}
    ]


@pytest.mark.parametrize(
    ("bids", "message"),
    [
        (None, "no log files"),
        ([bid("a", "23.0.0.1", -1)], "no rows for"),
        ([bid("a", "23.0.0.1", 1, (-74, 41))], "do not overlap"),
        ([bid("a", "23.0.0.1", 1), bid("a", "ab" * 20, 1, ssp="west")], "ip_hash"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_warehouse_as_it_was(folder, hyperlocal, tmp_path, bids, message):
    before = contents(folder / "w")
    logs = save_logs(tmp_path, bids) if bids else tmp_path / "missing"
    code, _, said = hyperlocal("run", "--date", DAY, "--logs", logs, "--warehouse", folder / "w")
    assert (code, contents(folder / "w")) == (2, before)
    assert message in said


def test_a_missing_secret_exits_2(hyperlocal, monkeypatch, tmp_path):
    monkeypatch.delenv("HYPERLOCAL_KEY")
    code, _, said = hyperlocal("run", "--date", DAY, "--logs", tmp_path, "--warehouse", tmp_path / "w")
    assert (code, "HYPERLOCAL_KEY" in said, (tmp_path / "w").exists()) == (2, True, False)
