import io
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.settings.logs import UpstreamHash
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.bids import bid, save_logs
from tests.warehouse.invented import (
    CARRIER,
    HOME,
    KEY,
    LARGE,
    NETWORK,
    OFFICE,
    SMALL,
    answer,
    files_under,
    october,
    publish,
    result,
    served,
)


def holders(warehouse, key):
    """The folders with a file that holds the key, whether or not a table still names the file."""
    found = set()
    for name, content in files_under(warehouse.uri).items():
        text = (
            repr(pq.ParquetFile(Path(warehouse.uri, name)).read().to_pylist())
            if name.endswith(".parquet")
            else content.decode()
        )
        if str(key) in text:
            found.add(name.split("/")[0])
    return found


def test_an_ip_leaves_every_file_of_every_day(warehouse, hyperlocal):
    publish(warehouse, 1, 2, 2)
    assert holders(warehouse, KEY.of_text(HOME)) == {"nodes", "locations", "lookup", "ip_evidence"}
    code, out, error = hyperlocal("forget", f"::ffff:{HOME}", "25.1.1.1", "--warehouse", warehouse.uri)
    assert (code, "1 of 2" in out, "edges 2" in out, HOME in out + error) == (0, True, True, False)
    assert holders(warehouse, KEY.of_text(HOME)) == {"forgotten"}
    assert set(warehouse.forgotten().ip_keys) == {KEY.of_text(HOME), KEY.of_text("25.1.1.1")}
    assert warehouse.read_arrow(tables.EDGES, october(1))["src"].to_pylist() == [2]
    kept = warehouse.read_arrow(tables.NODES, october(2))
    assert kept.to_pylist() == result(2).tables[tables.NODES].to_pylist()[1:]
    assert warehouse.read_arrow(tables.IP_EVIDENCE, october(2))["last_seen"].to_pylist() == [october(-27)]


def test_a_rollback_brings_nothing_back(warehouse, hyperlocal):
    publish(warehouse, 1, 2)
    hyperlocal("forget", HOME, "--warehouse", warehouse.uri)
    hyperlocal("rollback", "--date", october(2), "--warehouse", warehouse.uri)
    assert holders(warehouse, KEY.of_text(HOME)) == {"forgotten"}


def test_a_network_takes_the_evidence_that_would_place_it_again(warehouse, hyperlocal):
    publish(warehouse, 1)
    hyperlocal("forget", NETWORK, "--warehouse", warehouse.uri)
    assert holders(warehouse, KEY.of_text(NETWORK)) == {"forgotten"}


def test_the_exports_that_hold_it_are_listed(warehouse, hyperlocal, tmp_path):
    for each in (result(1), result(2, lookup=[answer(OFFICE, SMALL)])):
        publish(warehouse, each)
        hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
    out = hyperlocal("forget", HOME, "--warehouse", warehouse.uri)[1]
    assert (f"{tmp_path}/out/2026-10-01_" in out, "2026-10-02_" in out) == (True, False)


def test_lists_come_from_files_and_standard_input(warehouse, hyperlocal, tmp_path, monkeypatch):
    (tmp_path / "ips").write_bytes(f"\ufeff{HOME}\r\n\r\n {OFFICE}\r\n".encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{CARRIER}\n{HOME}".encode())))
    for source in (tmp_path / "ips", "-"):
        assert hyperlocal("forget", "--ips-from", source, "--warehouse", warehouse.uri)[0] == 0
    assert sorted(warehouse.forgotten().ip_keys) == sorted(map(KEY.of_text, (HOME, OFFICE, CARRIER)))


def test_a_raw_ip_and_its_upstream_hash_are_the_same_thing(warehouse, hyperlocal):
    md5 = UpstreamHash("md5")
    lookup = [answer(md5.of(ip), SMALL) for ip in (HOME, OFFICE)]
    publish(warehouse, result(1, lookup=lookup, keying=describe_keying(KEY.secret, md5)))
    code, _, error = hyperlocal("forget", HOME, "--warehouse", warehouse.uri)
    assert (code, "logs.ip_hash" in error) == (2, True)
    out = hyperlocal("forget", HOME, md5.of(OFFICE).upper(), "--warehouse", warehouse.uri, "--set", "logs.ip_hash=md5")[
        1
    ]
    assert "lookup 2" in out


@pytest.mark.parametrize(("entries", "secret"), [([HOME, "24.10.20.300"], KEY.secret.decode()), ([HOME], "another")])
def test_a_mistake_erases_nothing_and_is_not_quoted(warehouse, hyperlocal, monkeypatch, entries, secret):
    publish(warehouse, 1)
    before = served(warehouse)
    monkeypatch.setenv("HYPERLOCAL_KEY", secret)
    code, _, error = hyperlocal("forget", *entries, "--warehouse", warehouse.uri)
    assert (code, "24.10" in error, served(warehouse), len(warehouse.forgotten().ip_keys)) == (2, False, before, 0)


@pytest.mark.parametrize("folder", ["out", "out/{date}"])
def test_given_exports_only_a_clean_snapshot_is_left_and_it_is_as_coarse(warehouse, hyperlocal, tmp_path, folder):
    where = ("--warehouse", warehouse.uri)
    for day in (1, 2):
        publish(warehouse, day)
        hyperlocal("export", *where, "--out", tmp_path / folder, "--level", "county", "--format", "csv")
    hyperlocal("export", *where, "--out", tmp_path / "elsewhere")
    publish(warehouse, 3)
    (tmp_path / "out/notes.txt").write_text("mine")

    code, out, _ = hyperlocal("forget", HOME, *where, "--exports", tmp_path / folder)
    assert code == 0
    left = files_under(tmp_path / "out")
    snapshot = ["areas.arrow", "index-00000.arrow", "lookup-00000.csv", "manifest.json"]
    assert sorted(Path(name).name for name in left) == sorted([*snapshot, "latest.json", "notes.txt"])
    assert not any(str(KEY.of_text(HOME)).encode() in content for content in left.values())
    lookup = Lookup(tmp_path / folder.format(date=october(2)), KEY.secret)
    assert (lookup.manifest["day"], lookup.get(OFFICE).area_id) == ("2026-10-02", LARGE[:5])
    done, _, undone = out.partition("were not changed")
    assert (f"{folder}: 2." in done, "elsewhere" in undone, f"{tmp_path}/out" in undone) == (True, True, False)


def test_exports_that_cannot_be_replaced_stop_it_before_anything_is_erased(warehouse, hyperlocal, tmp_path):
    other = Warehouse(tmp_path / "other")
    for source, folder in ((other, "theirs"), (warehouse, "damaged")):
        publish(source, 1)
        hyperlocal("export", "--warehouse", source.uri, "--out", tmp_path / folder)
    next(tmp_path.glob("damaged/*/manifest.json")).unlink()
    before = files_under(tmp_path)
    for folder, cause in (("theirs", "another warehouse"), ("damaged", "cannot be read")):
        code, _, error = hyperlocal("forget", HOME, "--warehouse", warehouse.uri, "--exports", tmp_path / folder)
        assert (code, cause in error, files_under(tmp_path)) == (2, True, before)


def test_with_no_day_left_to_publish_the_snapshots_still_go(warehouse, hyperlocal, tmp_path):
    publish(warehouse, 1)
    hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
    hyperlocal("rollback", "--date", october(1), "--warehouse", warehouse.uri)
    code, out, _ = hyperlocal("forget", HOME, "--warehouse", warehouse.uri, "--exports", tmp_path / "out")
    assert (code, "no kept day" in out, files_under(tmp_path / "out")) == (0, True, {})


def test_a_prefix_stops_answering_once_no_other_address_places_it(warehouse, hyperlocal, tmp_path):
    publish(warehouse, 1)
    answers = []
    for ip in (OFFICE, HOME):
        hyperlocal("forget", ip, "--warehouse", warehouse.uri)
        hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
        answers.append((found := Lookup(tmp_path / "out", KEY.secret).get(ip)) and found.area_id)
    assert answers == [SMALL[:11], None]


def test_the_summary_counts_only_what_it_barred(warehouse, hyperlocal):
    out = hyperlocal("forget", HOME, "192.168.0.1", "--warehouse", warehouse.uri)[1]
    assert f"Barred from later runs: IPs {len(warehouse.forgotten().ip_keys)}, devices 0." in out


def test_a_device_is_traced_into_the_folder_that_holds_the_days_first_hours(spark, warehouse, hyperlocal, tmp_path):
    save_logs(tmp_path / "logs/2026-09-30", [bid("leaver", HOME, 60, day=october(1))])
    save_logs(tmp_path / "logs/2026-10-01", [bid("other", OFFICE, 60, day=october(2))])
    publish(warehouse, result(1, details={"outcomes": {"used": 1, "other_day": 1}}))
    hyperlocal("forget", "--device", "leaver", "--logs", tmp_path / "logs/{date}", "--warehouse", warehouse.uri)
    assert holders(warehouse, KEY.of_text(HOME)) == set()
