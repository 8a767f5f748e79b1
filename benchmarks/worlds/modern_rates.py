"""The rates and tables of today's traffic. MODERN.md gives their sources."""

import numpy as np
import pandas as pd
from mobility import KM_PER_DEGREE

RATES = {  # each seed draws one value from each range
    "tv": (0.5, 0.7),
    "tablet": (0.2, 0.35),
    "infected": (0.002, 0.006),
    "web": (0.15, 0.25),
    "resold": (0.2, 0.4),
    "broadband": (0.86, 0.94),
    "wifi_off": (0.08, 0.16),
    "venue_wifi": (0.5, 0.7),
    "joins": (0.4, 0.6),
    "drops": (0.04, 0.12),
    "chain": (0.08, 0.16),
    "firm": (0.05, 0.12),
    "relay": (0.2, 0.4),
    "vpn": (0.04, 0.08),
    "vpn_on": (0.4, 0.7),
    "cell_v6": (0.88, 0.97),
    "app_v6": (0.8, 0.92),
    "prefers_v6": (0.85, 0.95),
    "v6_slower": (2, 5),
    "pool_km": (3, 6),
    "pool_homes": (10, 20),
    "per_24": (80, 200),
    "people_per_nat_24": (1500, 4000),
    "ios": (0.5, 0.6),
    "att_asks": (0.4, 0.55),
    "att_allows": (0.5, 0.7),
    "id_deleted": (0.04, 0.1),
    "id_resets": (0.03, 0.08),
    "do_not_sell": (0.01, 0.04),
    "child_app": (0.005, 0.02),
    "no_connection_type": (0.05, 0.2),
    "app_locates": (0.6, 0.72),
    "grants": (0.72, 0.85),
    "wary": (0.2, 0.4),
    "coarse": (0.12, 0.25),
    "caches": (0.1, 0.2),
    "wifi_fix": (0.25, 0.5),
    "indoor_km": (0.015, 0.035),
    "outdoor_km": (0.005, 0.012),
    "tells": (0.3, 0.6),
    "filled": (0.85, 0.97),
    "city_only": (0.15, 0.35),
    "country_only": (0.01, 0.03),
    "database_km": (1.5, 4),
    "jitter_km": (0.1, 0.8),
    "grid_degrees": (0.008, 0.025),
    "region_km": (3, 6),
}
SPREAD = 0.7, 1.4  # each seed also scales the tables' shares, durations and distances by this much
NONE, SATELLITE, RELAY, VPN = -1, 3, 4, 5
# Shared pools, the three carriers first: how far apart the gateways are, how long an IPv4 address and a /64 last.
POOLS = pd.DataFrame(
    columns=["km", "v4_s", "v6_s"],
    data=[
        (250, 900, 60_000),
        (150, 30_000, 30_000),
        (350, 10_000, 90_000),
        (900, 0, 0),
        (30, 600, 600),
        (0, 20_000, 20_000),
    ],
)
ISPS = pd.DataFrame(
    columns=["share", "lease_days", "v6", "delegated", "pool"],
    data=[
        (0.32, 56, 0.65, 60, NONE),
        (0.23, 28, 0.5, 56, NONE),  # cable
        (0.16, 120, 0.55, 60, NONE),
        (0.09, 21, 0.2, 56, NONE),
        (0.06, 3, 0.05, 56, NONE),  # fibre, fibre, DSL
        (0.07, 1.5, 0.8, 64, 0),
        (0.05, 4, 0.5, 64, 1),
        (0.02, 5, 0.8, 56, SATELLITE),
    ],
)  # behind carrier-grade NAT
# Address bits kept; what becomes of a fix; lmt beside a zero id; whose id is sent; the label on filled coordinates.
EXCHANGES = pd.DataFrame(
    columns=["share", "v4", "v6", "fix", "lmt", "id", "label", "fill", "vendor"],
    data=[
        (0.30, 24, 48, "drop", 1, "device", np.nan, "plain", 0),
        (0.18, 32, 128, "pass", 1, "device", 2, "plain", 1),
        (0.14, 32, 128, "pass", 0, "app", 2, "plain", 2),
        (0.10, 24, 56, "pass", np.nan, "device", 2, "plain", 1),
        (0.09, 32, 128, "snap", 0, "device", 2, "plain", 3),
        (0.07, 32, 128, "pass", np.nan, "own", 1, "jitter", 2),
        (0.07, 32, 128, "pass", 1, "device", np.nan, "none", 0),
        (0.05, 32, 128, "pass", 0, "daily", 1, "plain", 3),
    ],
)
PHONE, TABLET, TV, BOT = range(4)
DEVICE_TYPES, SESSIONS_A_DAY = np.array([4, 5, 3, 4]), np.array([2.8, 0.9, 0.6, 18])  # in that order; OpenRTB's codes
KEEN_TAIL, BURST_TAIL, LONGEST_BURST, APPS, MOST_COPIES = 2.2, 1.6, 150, 600, 4
CHAINS, VENUES_A_FIRM, CAMPUS_KM, CAMPUSES_APART_KM, ZIP_KM, CITY_KM, ANDROID_KM = 12, 8, 0.6, 8, 2.5, 20, 2
SPARE, CACHE_HOURS, RESET_DAYS = (
    1.2,
    8,
    5,
)  # addresses for each customer; the oldest fix; how long a resetter keeps an id
ZONE_EDGES, HOURS_BEHIND = [-154, -130, -114.5, -102, -86.5], np.array([10, 8, 7, 6, 5, 4])  # by longitude, in October
DATA_CENTRES = np.array([(39.04, -77.49), (40.79, -74.06), (41.88, -87.63), (32.78, -96.80), (34.05, -118.24)])
MID_COUNTRY = 37.751, -97.822
PUBLIC_OCTETS = np.setdiff1d(
    np.arange(1, 224), [10, 100, 127, 169, 172, 192, 198, 203]
)  # no special range in these /8s
KM = KM_PER_DEGREE * np.array([1, 0.78])  # in a degree of latitude and of longitude, near 39 N
