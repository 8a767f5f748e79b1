import ipaddress
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.lookup import Answer, Lookup
from hyperlocal_spark.lookup.keyer import Keyer, describe_keying
from hyperlocal_spark.serving.export import export_lookup
from hyperlocal_spark.settings.logs import UpstreamHash
from hyperlocal_spark.warehouse import Warehouse
from tests.warehouse.invented import CARRIER, HOME, KEY, LARGE, NETWORK, SMALL, answer, october, publish, result

SALTED = UpstreamHash("sha1", b"pepper", "after")


@pytest.fixture
def exported(tmp_path):
    def export(rows=None, **changes):
        warehouse = Warehouse(tmp_path / "warehouse")
        publish(warehouse, result(1, lookup=rows, **changes))
        export_lookup(warehouse, str(tmp_path / "exports"))
        return tmp_path / "exports"

    return export


def test_it_answers_by_address_then_by_prefix_unless_stopped(exported):
    lookup = Lookup(exported(), KEY.secret.decode())
    assert lookup.get(HOME) == Answer("block_group", SMALL, SMALL, 0.9, 50.0, "observed")
    tract = Answer("tract", SMALL[:11], None, 0.9, 50.0, "observed")
    assert lookup.get("24.10.20.77") == lookup.get("24.10.20.0") == lookup.get(NETWORK) == tract
    assert lookup.get(CARRIER) is None
    assert lookup.get("25.10.20.30") is None


def test_ipv6_is_answered_by_its_64_then_its_48(exported):
    rows = [answer("2601:1:2:3::/64", SMALL, confidence=None), answer("2601:1:2::/48", LARGE)]
    lookup = Lookup(exported(rows), KEY.secret)
    assert (lookup.get("2601:1:2:3:A::1").geoid, lookup.get("2601:1:2:4::1").geoid) == (SMALL, LARGE)
    assert lookup.get("2601:1:2:3::1").confidence is None


def test_a_row_is_not_believed_from_the_day_it_expires(exported):
    folder = exported([answer(HOME, SMALL, expires=october(5))])
    assert Lookup(folder, KEY.secret, today=october(4)).get(HOME).geoid == SMALL
    assert Lookup(folder, KEY.secret, today=october(5)).get(HOME) is None


def test_the_clock_expires_rows_when_no_day_is_given(exported):
    assert Lookup(exported([answer(HOME, SMALL, expires=october(-2000))]), KEY.secret).get(HOME) is None


def test_a_raw_address_finds_what_was_hashed_upstream(exported):
    folder = exported([answer(SALTED.of(HOME), SMALL)], keying=describe_keying(KEY.secret, SALTED))
    lookup = Lookup(folder, KEY.secret, salt=b"pepper")
    assert lookup.get(HOME).geoid == lookup.get(SALTED.of(HOME).upper()).geoid == SMALL
    assert "pepper" not in json.dumps(lookup.manifest)
    with pytest.raises(InputError, match="secret or salt"):
        Lookup(folder, KEY.secret)


def test_a_wrong_secret_folder_or_checksum_is_refused(exported, tmp_path):
    folder = exported()
    with pytest.raises(InputError, match="another secret"):
        Lookup(folder, b"another")
    with pytest.raises(InputError, match="no snapshot"):
        Lookup(tmp_path, KEY.secret)
    part = next(folder.glob("*/*.parquet"))
    part.write_bytes(part.read_bytes()[:-1])
    with pytest.raises(InputError, match="checksum"):
        Lookup(folder, KEY.secret)


def without(name):
    return lambda content: json.dumps(
        {key: value for key, value in json.loads(content).items() if key != name}
    ).encode()


def having(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


UNREADABLE = [lambda content: b"", lambda content: content[:20], lambda content: b"\xff" + content, lambda _: b"[]"]
DAMAGES = {
    "latest.json": [*UNREADABLE, without("snapshot"), having(snapshot=7), having(snapshot="gone"), None],
    "*/manifest.json": [
        *UNREADABLE,
        *map(without, ("schema_version", "expires", "files", "format", "key", "rows")),
        *(having(files=[]), having(files=None), having(expires="soon"), having(format="csv"), having(rows=5)),
        having(key={"upstream_hash": None, "test_vectors": []}),
        None,
    ],
    "*/*.parquet": [*UNREADABLE, None],
    "*/index-*.arrow": UNREADABLE,
    "*/areas.arrow": UNREADABLE,
}


@pytest.mark.parametrize("part", DAMAGES)
def test_any_damage_gives_the_one_error(exported, part):
    folder = exported()
    path = next(folder.glob(part))
    whole = path.read_bytes()
    for damage in DAMAGES[part]:
        path.write_bytes(damage(whole)) if damage else path.unlink()
        with pytest.raises(InputError):
            Lookup(folder, KEY.secret)


def test_a_manifest_that_lists_its_files_out_of_order_is_damaged(exported, monkeypatch):
    monkeypatch.setattr("hyperlocal_spark.serving.export.ROWS_PER_FILE", 5)
    path = next(exported([answer(f"24.0.0.{host}", SMALL) for host in range(20)]).glob("*/manifest.json"))
    path.write_bytes(having(files=json.loads(path.read_text())["files"][::-1])(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        Lookup(path.parent, KEY.secret)


v4 = st.integers(11 << 24, (100 << 24) - 1).map(ipaddress.IPv4Address).map(str)
groups = st.lists(st.sampled_from(["0", "0", "1", "00Ab", "FFFF"]), min_size=7, max_size=7)
v6 = groups.map(lambda rest: ":".join(["2601", *rest]))
spellings = st.one_of(
    v4,
    v4.map("::ffff:{}".format),
    v4.map(" {}/32 ".format),
    v4.map("{}/24".format),
    v4.map("{}:8080".format),
    v4.map("64:FF9B::{}".format),
    v4.map(lambda ip: ip.rpartition(".")[0] + ".*"),
    v4.map(lambda ip: str(ipaddress.IPv6Address(0x2002 << 112 | int(ipaddress.ip_address(ip)) << 80 | 5))),
    v6.map("[{}]:443".format),
    v6,
    v6.map("{}/56".format),
    st.text("0123456789abcdefABCDEF", min_size=32, max_size=32),
)


@given(st.lists(spellings, min_size=1, max_size=20), st.sampled_from([None, SALTED]))
def test_it_makes_the_keys_that_the_daily_job_makes(texts, upstream_hash):
    keyer = Keyer(KEY.secret, upstream_hash)
    for text, row in zip(texts, address_keys(texts, KEY, upstream_hash).iter_rows(named=True), strict=True):
        expected = [row["prefix_key"]] if row["network"] else [row["ip_key"], row["prefix_key"]]
        assert [keyer.key(name) for name in keyer.names(text)] == [key for key in expected if key is not None]


@given(st.text() | st.just("\ud800:"), st.binary(min_size=1, max_size=100))
def test_any_text_under_any_secret_gives_keys_and_no_error(text, secret):
    keyer = Keyer(secret)
    assert all(-(2**63) <= keyer.key(name) < 2**63 for name in keyer.names(text))
    assert keyer.key(HOME) == type(KEY)(secret).of_text(HOME)


def test_neither_it_nor_the_warehouse_imports_spark():
    script = (
        "import sys, hyperlocal_spark.lookup, hyperlocal_spark.warehouse; print({'pyspark', 'polars'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_manuals_javascript_gives_the_same_answers_and_the_manifests_keys(exported, tmp_path):
    v6 = [answer("2601:0:0:3::/64", SMALL), answer("2601::/48", LARGE)]
    exported([answer(HOME, SMALL), answer(CARRIER, None), answer(NETWORK, SMALL[:11]), *v6])
    made = export_lookup(Warehouse(tmp_path / "warehouse"), str(tmp_path / "exports"), file_format="csv")
    vectors = made.manifest["key"]["test_vectors"]
    ips = [HOME, CARRIER, "24.10.20.77", "25.0.0.1", "2601::3:A:0:0:1", "2601::1", "2602::1", f"::ffff:{HOME}"]
    ips += [f"64:ff9b::{HOME}", "2002:180a:141e::1"]
    manual = Path(__file__).parents[1] / "docs" / "bidder.md"
    script = manual.read_text().split("```js")[1].split("```")[0]
    script += f"const keys = {[each['given'] for each in vectors]}.map((ip) => String(keyOf(namesOf(ip)[0])));"
    script += f"console.log(JSON.stringify([{ips}.map((ip) => areaOf(ip)), keys]))"
    environment = os.environ | {"HYPERLOCAL_KEY": KEY.secret.decode()}
    printed = subprocess.check_output(["node", "--input-type=module", "--eval", script], cwd=tmp_path, env=environment)
    areas, keys = json.loads(printed)
    assert areas == [SMALL, None, SMALL[:11], None, SMALL, LARGE, None, SMALL, SMALL, SMALL]
    assert keys == [each["ip_key"] for each in vectors]


def test_the_index_is_mapped_and_a_copy_without_it_answers_alike(exported):
    folder = exported([answer(f"24.0.{host // 256}.{host % 256}", SMALL) for host in range(5000)])
    index, before = next(folder.glob("*/index-*")), pa.total_allocated_bytes()
    lookup = Lookup(folder, KEY.secret)
    assert pa.total_allocated_bytes() - before < 5000
    assert index.stat().st_size < 40 * len(lookup)
    index.unlink()
    assert Lookup(folder, KEY.secret).get("24.0.1.7") == lookup.get("24.0.1.7") is not None
