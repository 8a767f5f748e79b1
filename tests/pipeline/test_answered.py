import pytest

from hyperlocal_spark import api
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.pipeline import answered
from hyperlocal_spark.pipeline.requests import locate
from tests.bids import DAY, as_table, bid, bystanders, inside, save_grid, stay

BIDS = [
    *bystanders(),
    *stay("a", "23.0.0.1", 0, inside(0, 0)),
    bid("a", "23.0.1.1", 30),
    bid("b", "23.0.2.1", 0),
    bid("c", "23.0.0.1", 0, inside(0, 0), lmt=1),
    *(bid("d", "23.0.3.1", second, inside(3, 3)[::-1], ssp="swapped") for second in (0, 10)),
    *(bid(f"e{n}", f"23.1.{n // 200}.{1 + n % 200}", n, inside(5, 5), ssp="false", geo_type=2) for n in range(1000)),
]


@pytest.mark.proof
@pytest.mark.parametrize(("method", "believes_all"), [("robust", False), ("paper-min-iat", True)])
def test_a_bounded_sample_of_each_ssp_is_answered_as_enrich_would(
    spark, key, tmp_path, monkeypatch, method, believes_all
):
    monkeypatch.setattr(answered, "SAMPLE_OF_SSP", 100)
    settings = api.load_settings(overrides=[f"inference.method={method}"])
    atlas = Atlas(api.read_block_groups(spark, save_grid(tmp_path / "grid.parquet")), settings.geography)
    with api.releasing_caches():
        requests = api.read_requests(spark.createDataFrame(as_table(BIDS)), DAY, key, settings)
        located = locate(requests, None, atlas, settings)
        east, false, swapped = answered.count_answers(requests, located, atlas, settings).rows()
    assert (east, swapped) == (("east", 80, 78, 1), ("swapped", 2, 0, 0))
    assert 70 < false[1] < 130
    assert false[2:] == (false[1] if believes_all else 0, 0)
