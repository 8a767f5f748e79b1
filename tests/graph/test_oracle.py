import random

import pytest

from hyperlocal_spark import api
from hyperlocal_spark.inference.wvrn import infer_positions
from hyperlocal_spark.ingest.keying import Keying
from hyperlocal_spark.ingest.logs import read_logs
from hyperlocal_spark.ingest.requests import prepare_requests
from tests.bids import DAY, as_table, bid
from tests.graph import oracle


def random_bids(seed, centre):
    """Coarse times and few addresses, so that ties, zero gaps and crowded mobile nodes are common."""
    chance = random.Random(seed)
    homes = {f"23.0.{n // 50}.{n % 50 + 1}": (chance.uniform(-0.3, 0.3), chance.uniform(-0.3, 0.3)) for n in range(150)}
    wander = {ip: chance.choice([0, 0.0003, 0.0008, 0.05]) for ip in homes}
    located = {ip: chance.choice([0, 0, 0.5]) for ip in homes}
    for _ in range(1500):
        ip = chance.choice(list(homes))
        lat, lon = (
            middle + offset + chance.uniform(-1, 1) * wander[ip]
            for middle, offset in zip(centre, homes[ip], strict=True)
        )
        yield bid(
            chance.choice([None, *(f"device-{n}" for n in range(120))]),
            ip,
            chance.randrange(40) * 1800 + chance.choice([0, 0, 0.25, 7]),
            (lat, (lon + 180) % 360 - 180) if chance.random() < located[ip] else None,
            connection_type=6 if chance.random() < 0.02 else chance.choice([None, 2]),
            lmt=int(chance.random() < 0.005),
        )


@pytest.mark.parametrize(
    ("seed", "partitions", "buckets", "centre"),
    [
        pytest.param(1, 1, 1, (41, -74), marks=pytest.mark.proof),
        (2, 3, 2, (52, 180)),
        pytest.param(3, 7, 6, (41, -74), marks=pytest.mark.proof),
    ],
)
def test_the_job_agrees_with_networkx(spark, key, seed, partitions, buckets, centre):
    bids = list(random_bids(seed, centre))
    expected = oracle.movement_graph(bids, key.of_text)
    settings = api.load_settings(overrides=["inference.method=paper-min-iat", f"runtime.buckets={buckets}"])
    logs = read_logs(spark, spark.createDataFrame(as_table(bids)).repartition(partitions), DAY, settings)
    with api.releasing_caches():
        graph = api.build_graph(prepare_requests(logs, DAY, Keying(key), settings, len(bids)))
        vertices = graph.vertices.toArrow().to_pylist()
        name = {vertex["id"]: (vertex["ip_key"], vertex["seen_at"]) for vertex in vertices}
        assert len(vertices) == len(expected)
        for vertex in vertices:
            assert (vertex["lat"], vertex["lon"]) == pytest.approx(
                expected.nodes[name[vertex["id"]]]["at"] or (None, None), abs=1e-9
            )

        edges = graph.edges.collect()
        assert len(edges) == expected.number_of_edges() > 500
        for edge in edges:
            assert expected.edges[name[edge.src], name[edge.dst]] == {
                "num_moves": edge.num_moves,
                "min_iat": edge.min_iat,
            }
            assert sum(edge.iat_counts) == edge.num_moves

        for method in ("paper-min-iat", "paper-num-moves"):
            inferred = infer_positions(graph, settings.inference.model_copy(update={"method": method})).collect()
            positions = oracle.infer(expected, method)
            assert len(inferred) == len(positions) > 50
            for row in inferred:
                assert (row.lat, row.lon) == pytest.approx(positions[name[row.id]], abs=1e-8)
