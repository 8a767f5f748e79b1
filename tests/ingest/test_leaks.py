"""What `--keep` refuses."""

import json
from datetime import date

import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.logs import find_logs, read_logs
from hyperlocal_spark.settings import Settings

DAY = date(2026, 10, 1)
IP, ID = "81.2.69.160", "6D92078A-8246-4BA4-AE5B-76104861E7DC"
REFUSED = {
    **dict.fromkeys(("x_forwarded_for", "idfv", "buyeruid", "eids", "lat", "home_longitude", "north"), "a"),
    "via": f"10.0.0.1, {IP}",
    "vendor": ID,
    "links": [{"source": "a.com", "uids": [{"id": "abc"}]}],
    "where": "POINT(-74.25123 40.51234)",
}
KEPT = {"ua": "Mozilla/5.0 Chrome/140.0.0.0", "price": 0.25, "ifa_type": "idfa", "cat": ["IAB9-30"]}


@pytest.fixture(scope="module")
def logs(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "bids.jsonl"
    path.write_text(json.dumps({"ts": 1790856000, "ip": IP} | REFUSED | KEPT))
    return find_logs(spark, str(path), DAY, Settings(logs={"fields": {"lat": "north"}}))


@pytest.mark.parametrize("name", REFUSED)
def test_addresses_ids_and_coordinates_are_refused_by_name_or_value(logs, name):
    with pytest.raises(InputError, match=f"--keep {name} would copy") as refused:
        logs.read([name])
    assert IP not in str(refused.value)


def test_other_columns_are_kept(logs):
    assert logs.read(list(KEPT)).first()["ua"] == KEPT["ua"]


def test_a_typed_column_is_refused_for_what_is_nested_in_it(spark):
    logs = spark.sql(f"SELECT 1 AS ts, '' AS ip, array(named_struct('hop', map('from', '{IP}'))) AS route")
    with pytest.raises(InputError, match="route would copy IP addresses"):
        read_logs(spark, logs, DAY, Settings(), keep=["route"])
