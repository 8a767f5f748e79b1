"""The paper's method in plain Python and NetworkX. It shares no code with the job."""

import math
from collections import defaultdict
from itertools import pairwise

import networkx as nx


def metres(a, b):
    (lat1, lon1), (lat2, lon2) = (map(math.radians, point) for point in (a, b))
    haversine = math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(haversine))


def mean(points, weights=None):
    weights = weights or [1] * len(points)
    start = points[0][1]
    lat = sum(weight * lat for weight, (lat, _) in zip(weights, points, strict=True)) / sum(weights)
    east = sum(weight * ((lon - start + 180) % 360 - 180) for weight, (_, lon) in zip(weights, points, strict=True))
    return lat, (start + east / sum(weights) + 180) % 360 - 180


def movement_graph(bids, ip_key):
    """Nodes are (ip_key, time or None), with their position as `at`."""
    opted_out = {bid["nuid"] for bid in bids if bid.get("lmt")}
    bids = [bid for bid in bids if bid["nuid"] and bid["nuid"] not in opted_out]
    fixes_of_ip, fixes_of_node, tracks = defaultdict(list), defaultdict(list), defaultdict(list)
    for bid in bids:
        fixes_of_ip[bid["ip"]] += [(bid["lat"], bid["lon"])] if bid["lat"] is not None else []
    mobile = {bid["ip"] for bid in bids if (bid.get("connection_type") or 0) >= 3}
    mobile |= {ip for ip, fixes in fixes_of_ip.items() if any(metres(fix, mean(fixes)) > 100 for fix in fixes)}

    graph = nx.Graph()
    for bid in bids:
        node = ip_key(bid["ip"]), bid["ts"] if bid["ip"] in mobile else None
        fixes_of_node[node] += [(bid["lat"], bid["lon"])] if bid["lat"] is not None else []
        tracks[bid["nuid"]].append((bid["ts"], node))
    for node, fixes in fixes_of_node.items():
        graph.add_node(node, at=mean(fixes) if fixes else None)
    for track in tracks.values():
        for (then, a), (now, b) in pairwise(sorted(track, key=lambda seen: (seen[0], seen[1][0]))):
            if a[0] != b[0]:
                edge = graph.get_edge_data(a, b, {"num_moves": 0, "min_iat": math.inf})
                iat = max((now - then).total_seconds(), 1)
                graph.add_edge(a, b, num_moves=edge["num_moves"] + 1, min_iat=min(edge["min_iat"], iat))
    graph.remove_nodes_from([node for node in nx.isolates(graph) if node[1] is not None])
    return graph


def infer(graph, method):
    positions = {}
    for node, at in graph.nodes(data="at"):
        known = [(graph.nodes[other]["at"], edge) for other, edge in graph[node].items() if graph.nodes[other]["at"]]
        if at is None and (len(known) > 1 or (known and known[0][1]["min_iat"] <= 3600)):
            smallest = min(edge["min_iat"] for _, edge in known)
            weights = [
                edge["num_moves"] if method == "paper-num-moves" else smallest / edge["min_iat"] for _, edge in known
            ]
            positions[node] = mean([point for point, _ in known], weights)
    return positions
