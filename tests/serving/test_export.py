import hashlib
import hmac
import json
import shutil
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.serving import export as exporting
from hyperlocal_spark.warehouse import Warehouse, snapshots
from tests.warehouse.invented import (
    CARRIER,
    ELSEWHERE,
    HOME,
    KEY,
    LARGE,
    OFFICE,
    SMALL,
    answer,
    files_under,
    october,
    publish,
    result,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "exports"


@pytest.fixture
def export(warehouse, hyperlocal, out):
    """Runs the command, and returns the folder that latest.json then names."""

    def run(*options):
        code, _, error = hyperlocal("export", "--warehouse", warehouse.uri, "--out", out, *options)
        assert code == 0, error
        return out / json.loads((out / "latest.json").read_text())["snapshot"]

    return run


def areas(snapshot, *ips):
    lookup = Lookup(snapshot, KEY.secret)
    return [(found := lookup.get(ip)) and found.area_id for ip in ips]


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_the_manifest_describes_the_snapshot(warehouse, export, file_format):
    publish(
        warehouse,
        result(1, lookup=[answer(HOME, "010010201001", expires=october(9)), answer(CARRIER, None, expires=october(5))]),
    )
    folder = export("--format", file_format)
    manifest = json.loads((folder / "manifest.json").read_text())
    facts = [manifest[name] for name in ("schema_version", "day", "vintage", "expires", "rows", "answers")]
    assert facts == [1, "2026-10-01", "2020", "2026-10-09", 2, 1]
    (part,) = manifest["files"]
    assert hashlib.sha256((folder / part["name"]).read_bytes()).hexdigest() == part["sha256"]
    assert Lookup(folder, KEY.secret, today=october(2)).get(HOME).geoid == "010010201001"
    assert len(manifest["key"]["test_vectors"]) == 6
    for vector in manifest["key"]["test_vectors"]:
        digest = hmac.digest(KEY.secret, vector["canonical"].encode(), "sha256")
        assert int.from_bytes(digest[:8], signed=True) == int(vector["ip_key"])


def test_a_second_export_leaves_the_first_as_it_was(warehouse, export):
    publish(warehouse, 1)
    first = export()
    before = files_under(first)
    publish(warehouse, result(1, home=LARGE))
    assert areas(export(), HOME) == [LARGE]
    assert files_under(first) == before


def test_latest_goes_back_in_time_only_after_a_rollback(warehouse, export, hyperlocal):
    publish(warehouse, 1, 2)
    newest = export()
    assert export("--date", october(1)) == newest
    hyperlocal("rollback", "--warehouse", warehouse.uri, "--date", october(2))
    assert export().name.startswith("2026-10-01")


def test_a_large_lookup_is_exported_in_sorted_parts(warehouse, export, monkeypatch):
    monkeypatch.setattr(exporting, "ROWS_PER_FILE", 30)
    keys = [-(2**63), 2**63 - 1, 0, *(KEY.of_text(f"24.0.0.{host}") for host in range(97))]
    publish(warehouse, result(1, lookup=[answer(key, SMALL) for key in keys]))
    folder = export()
    parts = [pq.read_table(part)["ip_key"].to_pylist() for part in sorted(folder.glob("*.parquet"))]
    assert (len(parts), [key for part in parts for key in part]) == (4, sorted(keys))
    assert areas(folder, "24.0.0.50") == [SMALL]


def test_no_reader_sees_a_snapshot_before_it_is_whole(warehouse, export, out, monkeypatch):
    publish(warehouse, 1)
    export()
    before, write_bytes, seen = files_under(out), exporting.storage.write_bytes, []

    def fill_the_disk(location, content):
        if location.endswith("manifest.json"):
            seen.append({name for name in files_under(out) if not name.startswith(".")})
            raise OSError("No space left on device")
        write_bytes(location, content)

    monkeypatch.setattr(exporting.storage, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        export()
    assert (seen, files_under(out), len(snapshots.registered(warehouse))) == ([set(before)], before, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--min-confidence", 0.8], [SMALL, SMALL[:11], ELSEWHERE, "360470001001", None]),
        (["--level", "tract"], [SMALL[:11], SMALL[:11], ELSEWHERE[:11], "36047000100", None]),
        (["--level", "county"], ["36061", "36061", "36061", "36047", None]),
        (["--min-area-km2", 1], [SMALL[:11], LARGE, "36061", None, None]),
    ],
)
def test_answers_can_be_fewer_or_coarser(warehouse, export, options, expected):
    others = [answer("25.0.0.1", ELSEWHERE), answer("26.0.0.1", "360470001001")]
    publish(warehouse, result(1, lookup=[*result(1).tables[exporting.LOOKUP].to_pylist(), *others]))
    folder = export(*options)
    assert areas(folder, HOME, OFFICE, "25.0.0.1", "26.0.0.1", CARRIER) == expected
    for row in pq.read_table(folder / "lookup-00000.parquet").to_pylist():
        assert row["geoid"] == (row["area_id"] if row["level"] == "block_group" else None)


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_an_empty_lookup_is_a_snapshot_that_answers_nothing(warehouse, export, file_format):
    publish(warehouse, result(1, lookup=[]))
    assert areas(export("--format", file_format, "--level", "tract"), HOME) == [None]


def test_what_cannot_be_exported_is_refused_before_anything_is_written(warehouse, hyperlocal, out, tmp_path):
    def refusal(*options, to=out):
        code, _, error = hyperlocal("export", "--warehouse", warehouse.uri, "--out", to, *options)
        assert (code, out.exists(), snapshots.registered(warehouse)) == (2, False, [])
        return error

    assert "no published day" in refusal()
    publish(warehouse, result(1, method="paper-min-iat", lookup=[answer(HOME, SMALL, confidence=None)]))
    assert "has not been run" in refusal("--date", date(2026, 1, 1))
    assert "gives no confidence" in refusal("--min-confidence", 0.5)
    assert "inside the warehouse" in refusal(to=Path(warehouse.uri, "lookup"))
    (tmp_path / "file").touch()
    assert "Check --out" in refusal(to=tmp_path / "file")


@pytest.mark.parametrize(("secret", "cause"), [(b"another", "another secret"), (KEY.secret, "another warehouse")])
@pytest.mark.parametrize("pointer_is_damaged", [False, True])
def test_another_warehouses_folder_is_refused(
    warehouse, export, hyperlocal, out, tmp_path, secret, cause, pointer_is_damaged
):
    publish(warehouse, 2)
    export()
    if pointer_is_damaged:
        (out / "latest.json").write_text("{")
    other, before = Warehouse(tmp_path / "other"), files_under(out)
    publish(other, result(1, key_fingerprint=Key(secret).fingerprint, keying=describe_keying(secret, None)))
    code, _, error = hyperlocal("export", "--warehouse", other.uri, "--out", out)
    assert (code, cause in error, files_under(out)) == (2, True, before)


def test_a_latest_json_of_the_users_is_not_replaced(warehouse, hyperlocal, out):
    publish(warehouse, 1)
    out.mkdir()
    (out / "latest.json").write_text('{"snapshot": "mine", "day": "2020-01-01"}')
    assert hyperlocal("export", "--warehouse", warehouse.uri, "--out", out)[0] == 2
    assert list(files_under(out)) == ["latest.json"]


@pytest.mark.parametrize("damaged", ["latest.json", "*/manifest.json"])
def test_its_own_warehouse_mends_a_damaged_folder_even_after_both_have_moved(
    warehouse, hyperlocal, export, out, tmp_path, damaged
):
    publish(warehouse, 1)
    export()
    next(out.glob(damaged)).write_text("")
    moved, exports = shutil.move(warehouse.uri, tmp_path / "w2"), shutil.move(out, tmp_path / "e2")
    assert hyperlocal("export", "--warehouse", moved, "--out", exports)[0] == 0
    assert areas(exports, HOME) == [SMALL]


def test_a_folder_for_each_day_is_filled_and_pruned(warehouse, hyperlocal, out):
    for day in (1, 20):
        publish(warehouse, day)
        hyperlocal("export", "--warehouse", warehouse.uri, "--out", out / "{date}")
    assert sorted(path.parent.name for path in out.glob("*/latest.json")) == ["2026-10-01", "2026-10-20"]
    hyperlocal("prune", "--warehouse", warehouse.uri, "--exports", out / "{date}")
    assert {name.split("/")[0] for name in files_under(out)} == {"2026-10-20"}


def test_a_snapshot_that_forget_overtakes_is_not_published(warehouse, export, hyperlocal, out, monkeypatch):
    publish(warehouse, 1)
    export()
    write = exporting._write

    def write_and_be_overtaken(*arguments):
        manifest = write(*arguments)
        monkeypatch.setattr(exporting, "_write", write)
        assert hyperlocal("forget", HOME, "--warehouse", warehouse.uri, "--exports", out)[0] == 0
        return manifest

    monkeypatch.setattr(exporting, "_write", write_and_be_overtaken)
    assert hyperlocal("export", "--warehouse", warehouse.uri, "--out", out)[0] == 2
    assert areas(out, HOME, OFFICE) == [SMALL[:11], LARGE]
