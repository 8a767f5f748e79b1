"""A day of bid requests from invented people, with the faults that real logs have."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.simulation.people import VPN_EXITS, Floats, Ints, People, public_place_near

SSPS = ("alder", "birch", "cedar", "dogwood", "elm")
TRUNCATES = SSPS.index("dogwood")
# All but alder fill a missing location in from the IP. Birch says so, dogwood does not, and the others call it GPS.
FILLED_LABELS = np.array([-1, 2, 1, 0, 1])
JITTERS, JITTER_M = SSPS.index("elm"), 400
DISTRICT = 240  # Places that an IP database gives one point.
APPS = 40
SESSIONS_PER_PERSON, REQUESTS_PER_SESSION = 4.8, 4
REQUESTS_PER_FILE = 1_000_000
HOUR, DAY = 3600, 86_400
UTC_OFFSET = -5 * HOUR
BUSY_HOURS = np.array([2, 1, 1, 1, 1, 2, 4, 8, 9, 7, 6, 7, 9, 7, 6, 7, 8, 10, 10, 10, 10, 9, 7, 4])  # Local time.
LEASE_DAYS = 60


def simulate_day(people: People, day: date, seed: int) -> Iterator[tuple[pa.Table, pa.Table]]:
    """The day's logs and their truth, a file's worth at a time, in the order that sessions began."""
    rng = np.random.default_rng([seed, day.toordinal()])
    stops, times = _plan_day(people, day, rng)
    count = int(len(people.home) * SESSIONS_PER_PERSON)
    hours = (rng.choice(24, count, p=BUSY_HOURS / BUSY_HOURS.sum()) * HOUR - UTC_OFFSET) % DAY
    starts = np.sort(hours + rng.uniform(0, HOUR, count))
    users = rng.permutation(len(people.home))[(rng.random(count) ** 1.4 * len(people.home)).astype(np.int64)]
    written = 0
    for sessions in np.array_split(np.arange(count), 1 + count * REQUESTS_PER_SESSION // REQUESTS_PER_FILE):
        person, app, second = _requests(users[sessions], starts[sessions], rng)
        place, position = _whereabouts(people, stops[person], times[person], second)
        address = _address(people, person, place, second, day)
        logs, row = _log(people, person, app, second, address, position, day, rng)
        numbers = pa.array(np.arange(written, written := written + len(logs))).cast("string")
        ids = pc.binary_join_element_wise(f"{day:%y%m%d}", numbers, "-")
        truth = pa.table({"request_id": ids, "lat": position[row, 1], "lon": position[row, 0]})
        yield logs.add_column(0, "request_id", ids), truth


def _chance(*of: Ints | int) -> Floats:
    """A uniform draw that is the same whenever its arguments are: a habit, where `rng` gives an accident."""
    mixed = np.zeros(1, np.uint64)
    for value in of:
        mixed = (mixed + np.asarray(value).astype(np.uint64) + np.uint64(1)) * np.uint64(0xD6E8FEB86659FD93)
        mixed ^= mixed >> np.uint64(32)
    return (mixed >> np.uint64(11)) / 2.0**53


def _plan_day(people: People, day: date, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Home, work, an outing, and home again; and the local times of leaving for and reaching the last three."""
    count = len(people.home)
    outing = np.where(rng.random(count) < 0.5, public_place_near(people.haunt, len(people.places), 1, rng), people.home)
    stops = np.column_stack([people.home, people.work if day.weekday() < 5 else people.home, outing, people.home])
    hours = rng.uniform([6.5, 0.2, 6, 0.2, 0.7, 0.2], [9.5, 0.7, 9, 0.6, 2.5, 0.6], (count, 6))
    return stops, hours.cumsum(axis=1) * HOUR


def _requests(users: Ints, starts: Floats, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """The person, app and time of each request. Everyone has a handful of apps."""
    session = np.repeat(np.arange(len(users)), rng.geometric(1 / REQUESTS_PER_SESSION, len(users)))
    elapsed = np.cumsum(2 + rng.exponential(60, len(session)))
    second = (starts[session] + elapsed - elapsed[np.searchsorted(session, session)]) % DAY
    apps = (_chance(users, rng.integers(0, 5, len(users))) * APPS).astype(np.int64)
    return users[session], apps[session], second


def _whereabouts(people: People, stops: Ints, times: Floats, second: Floats) -> tuple[Ints, Floats]:
    """The place, or -1 on the way between two, and the true position."""
    local, each = (second + UTC_OFFSET) % DAY, np.arange(len(second))
    leg = (times <= local[:, None]).sum(axis=1)
    origin, goal = stops[each, leg // 2], stops[each, (leg + 1) // 2]
    left, due = times[each, (leg - 1) // 2 * 2 % 6], times[each, (leg - 1) // 2 * 2 % 6 + 1]
    progress = ((local - left) / (due - left))[:, None]
    position = people.places[origin] + progress * (people.places[goal] - people.places[origin])
    return np.where(origin == goal, origin, -1), position


def _address(people: People, person: Ints, place: Ints, second: Floats, day: date) -> Ints:
    """Each request's index among `people.addresses`."""
    today, spell = day.toordinal(), (second // 600).astype(np.int64)
    joins_wifi = (place >= 0) & (_chance(person, place, 1) < np.where(place == people.home[person], 0.9, 0.55))
    on_wifi = joins_wifi & (_chance(person, today, spell) < 0.85)
    lease = (today + (_chance(place // 2, 2) * LEASE_DAYS).astype(np.int64)) // LEASE_DAYS
    broadband = place ^ lease % 2  # With each new lease, two neighbours trade addresses.
    pool = person / len(people.home) * people.carrier_ips + 200 * _chance(person, today, spell // 12)
    carrier = len(people.places) + pool.astype(np.int64) % people.carrier_ips
    vpn = len(people.addresses) - 1 - person % VPN_EXITS
    return np.select([_chance(person, 3) < 0.02, on_wifi], [vpn, broadband], carrier)


def _log(
    people: People, person: Ints, app: Ints, second: Floats, address: Ints, position: Floats, day: date,
    rng: np.random.Generator,
) -> tuple[pa.Table, Ints]:  # fmt: skip
    """What the SSPs write down, in time order, and the request that each row tells of. Some are resold."""
    resold = np.flatnonzero(rng.random(len(person)) < 0.04)
    row = np.append(np.arange(len(person)), resold)
    is_copy = np.arange(len(row)) >= len(person)
    ms = np.minimum(second[row] * 1000 + is_copy * rng.integers(5, 90, len(row)), DAY * 1000 - 1).astype(np.int64)
    order = np.argsort(ms, kind="stable")
    row, ms, is_copy = row[order], ms[order], is_copy[order]
    person, app, address = person[row], app[row], address[row]
    ssp = (app + is_copy) % len(SSPS)

    midnight_ms = (day - date(1970, 1, 1)).days * DAY * 1000
    is_carrier = (address >= len(people.places)) & (address < len(people.addresses) - VPN_EXITS)
    columns = {
        "ts": pa.array(midnight_ms + ms, pa.timestamp("ms", "UTC")),
        "ssp": pa.array(SSPS).take(ssp),
        "app": pa.array([f"example.app{number}" for number in range(APPS)]).take(app),
        "nuid": people.device_ids.take(pa.array(person, mask=_chance(person, app, 4) < 0.06)),
        "ip": pc.if_else(ssp == TRUNCATES, people.networks.take(address), people.addresses.take(address)),
        "connection_type": pa.array(np.where(is_carrier, 6, 2), pa.int32(), mask=_chance(app, 5) < 0.25),
        **_fixes(people, person, app, ssp, address, position[row], rng),
        "country": pa.repeat("USA", len(row)),
        "lmt": (_chance(person, 6) < 0.04).astype(np.int32),
        "us_privacy": pc.if_else(_chance(person, 7) < 0.02, "1YYN", "1YNN"),
    }
    return pa.table(columns), row


def _fixes(
    people: People, person: Ints, app: Ints, ssp: Ints, address: Ints, position: Floats, rng: np.random.Generator
) -> dict[str, pa.Array]:
    """Few requests have a true fix, and some of those are rounded or cached."""
    allowed = (_chance(person, 8) < 0.6) & (_chance(person, app, 9) < 0.4)
    rounded, stale = app % 13 == 5, (app % 11 == 7) & (rng.random(len(app)) < 0.5)
    filled = ~allowed & (FILLED_LABELS[ssp] >= 0) & (_chance(app, 10) < 0.9)
    accuracy = rng.integers(5, 30, len(app))
    fix = position + rng.standard_t(4, position.shape) * 0.5 * accuracy[:, None] / METRES_PER_DEGREE
    fix[stale] = people.places[people.home[person[stale]]]  # Cached that morning.
    fix[rounded] = fix[rounded].round(2)
    # A carrier's and a VPN's addresses get the point of some district too.
    seat = np.where(address < len(people.places), address, address // 128 * 7919 % len(people.places))
    fix[filled] = people.places[seat[filled] // DISTRICT * DISTRICT].round(4) + 0.002
    jittered = filled & (ssp == JITTERS)
    fix[jittered] += rng.normal(0, JITTER_M / METRES_PER_DEGREE, (jittered.sum(), 2))
    label = np.where(allowed, 1, FILLED_LABELS[ssp] * filled)
    terse = ~allowed | (app % 3 == 0)  # Some apps never describe a fix.
    return {
        "lat": pa.array(fix[:, 1].round(6), mask=~(allowed | filled)),
        "lon": pa.array(fix[:, 0].round(6), mask=~(allowed | filled)),
        "geo_type": pa.array(label, pa.int32(), mask=label == 0),
        "accuracy": pa.array(accuracy, pa.int32(), mask=terse),
        "lastfix": pa.array(np.where(stale, 4 * HOUR, accuracy), pa.int32(), mask=terse),
    }
