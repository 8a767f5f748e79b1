import gzip
import pickle
import shutil
from pathlib import Path

import polars as pl
import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.ip_databases import ip_tables
from hyperlocal_spark.ingest.ip_databases.connection_types import load_connection_types, load_shared_networks
from hyperlocal_spark.settings.logs import UpstreamHash

CLEAN = "network,connection_type\n71.0.0.0/16,Cellular\n71.0.1.0/24,Cable/DSL\n2601::/32,Cellular\n"
MD5 = UpstreamHash("md5")


@pytest.fixture
def cellular(tmp_path, key):
    def among(content, addresses=(), name="types.csv", upstream_hash=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        types = pickle.loads(pickle.dumps(load_connection_types([tmp_path / name], key, upstream_hash)))
        keyed = address_keys(addresses, key, upstream_hash)
        return types.is_cellular(*(keyed[column].fill_null(0).to_numpy() for column in ("version", "number", "ip_key")))

    return among


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", " , ").replace("connection_type", "Connection Type"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.partition("\n")[2],
        "\ufeffNetworks, by type\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("71.0.0.0/16", "::ffff:71.0.9.9/112").replace("Cellular", "4G"),
        CLEAN + "71.0.0.0/16,CELLULAR\n",
        'isp,type,cidr\n"Tél, Inc.",lte,71.0.0.0/16\n,dsl,71.0.1.0/24\n,mobile,"2601::/32"'.encode("cp1252"),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(cellular, content):
    addresses = ["71.0.0.7", "71.0.1.7", "71.0.2.7", "72.0.0.7", "2601:0:1::7", "2602::7", "a" * 32]
    assert cellular(content, addresses).tolist() == [True, False, True, False, True, False, False]


def test_a_csv_may_be_compressed(cellular):
    assert cellular(gzip.compress(CLEAN.encode()), ["71.0.0.7"], "types.csv.gz").tolist() == [True]


def test_maxminds_database_is_read(cellular, public_data):
    content = (public_data / "connection_type" / "GeoIP2-Connection-Type-Test.mmdb").read_bytes()
    assert cellular(content, ["1.0.1.7", "1.0.0.7", "71.0.0.7"], "types.mmdb").tolist() == [True, False, False]


@pytest.mark.parametrize("header", ["ip_hash", "ip"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_by_hashed_ip_matches_hashed_and_raw_addresses(cellular, tmp_path, header, suffix):
    phone, home = MD5.of("71.0.0.7"), MD5.of("71.0.1.7")
    table = pl.DataFrame({header: [f" {phone.upper()}", home], "connection_type": ["Cellular", "wifi"]})
    getattr(table, f"write_{suffix}")(tmp_path / "table")
    found = cellular((tmp_path / "table").read_bytes(), [phone, home, "71.0.0.7"], f"types.{suffix}", MD5)
    assert found.tolist() == [True, False, True]


def test_a_single_listed_address_matches_its_declared_hash(cellular):
    hashes = [MD5.of("71.0.0.7"), MD5.of("71.0.0.8")]
    assert cellular("ip,type\n71.0.0.7,cellular\n71.0.0.8,dsl\n", hashes, upstream_hash=MD5).tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "lacks the columns"),
        ("a.csv", "network,isp\n71.0.0.0/16,Acme\n", "lacks the columns"),
        ("a.csv", CLEAN.encode("utf-16"), "UTF-8"),
        ("a.csv", "network,connection_type\n", "gives no connection_type"),
        ("a.csv", "Title\n" + CLEAN + "71.0.0.0/33,Cellular\n", "1 rows of a.csv name no network, the first on line 6"),
        ("a.csv", CLEAN + "71.0.1.0/24,Cellular\n", "Line 5 of a.csv repeats a network"),
        ("a.csv", CLEAN + '"71.0.2.0/24,Cellular\n71.0.3.0/24,x\n', "malformed|no network"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "Cannot read"),
        ("a.mmdb", CLEAN, "not a whole MaxMind database"),
    ],
)
def test_a_wrong_file_is_refused_without_quoting_an_address(cellular, name, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        cellular(content, name=name)
    assert "71.0" not in str(refusal.value)


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 20), ("MAX_ROWS", 2)])
def test_a_file_past_the_limit_is_refused(cellular, monkeypatch, limit, value):
    monkeypatch.setattr(ip_tables, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        cellular(CLEAN)


def test_maxminds_tarball_is_read(cellular, public_data, tmp_path):
    archive = shutil.make_archive(tmp_path / "db", "gztar", public_data, "connection_type")
    assert cellular(Path(archive).read_bytes(), ["1.0.1.7", "1.0.0.7"], "types.tar.gz").tolist() == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        "172.224.226.0/27,US,US-NY,NEW YORK,\n2a02:26f7:b3c0:4000::/64,US,US-TX,DALLAS,\n",
        "# Exits\nnetwork\n\n172.224.226.5  # one\r\n2a02:26f7::/32\n",
    ],
)
def test_a_list_of_relays_has_a_network_first_on_each_line(tmp_path, key, content):
    (tmp_path / "relays.csv").write_text(content)
    keyed = address_keys(["172.224.226.5", "2a02:26f7:b3c0:4000::1", "172.224.226.32"], key)
    found = load_shared_networks([tmp_path / "relays.csv"]).find(
        keyed["version"].to_numpy(), keyed["number"].to_numpy()
    )
    assert (found == 1).tolist() == [True, True, False]
