import pytest

from hyperlocal_spark.errors import DayHeld, InputError
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.warehouse import gate
from tests.warehouse.invented import ELSEWHERE, SMALL, answer, funnel, october, publish, result, served, statuses

BETA = ("beta", "used", 20_000, 12_000)
USUAL = [("alpha", "used", 9_000, 5_000), ("alpha", "bad_ip", 1_000, 0), BETA]
HALF_EMPTY = [("alpha", "used", 4_500, 2_500), ("alpha", "bad_ip", 500, 0), BETA]


def day(number, rows=USUAL, **changes):
    return result(number, funnel=funnel(*rows), **changes)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (HALF_EMPTY, "'alpha': volume is 5,000 requests, against 10,000"),
        ([BETA], "'alpha': volume is 0"),
        ([("alpha", "other_day", 10_000, 0), BETA], "'alpha'.*10,000 rows are dated to other days .field ts"),
        ([("alpha", "used", 4_000, 2_200), ("alpha", "bad_ip", 6_000, 0), BETA], "'alpha': 60% .* bad_ip .field ip"),
        ([("alpha", "no_time", 10_000, 0), BETA], "'alpha': 100% .* no_time .field ts"),
        ([("alpha", "used", 10_000, 100), BETA], "'alpha': 1% of requests have a fix .fields lat and lon"),
        ([*USUAL, ("unknown", "malformed", 15_000, 0)], "All SSPs: 33% .* malformed"),
    ],
)
def test_a_spoilt_day_is_held_with_the_ssp_and_the_field(warehouse, rows, words):
    publish(warehouse, day(1))
    with pytest.raises(DayHeld, match=words) as held:
        publish(warehouse, day(2, rows))
    assert "beta" not in str(held.value)
    assert statuses(warehouse) == [(1, "published"), (2, "held")]


def test_ordinary_swings_a_new_ssp_and_a_tiny_one_lost_all_pass(warehouse):
    quiet = [("alpha", "used", 6_500, 3_000), ("alpha", "bad_ip", 1_200, 0), BETA, ("new", "used", 9_000, 0)]
    assert publish(warehouse, day(1, [*USUAL, ("tiny", "used", 550, 9)]), day(2, quiet)).metrics["findings"] == []


def test_a_bot_that_comes_or_goes_holds_no_day(warehouse):
    with_fixes = [("alpha", "used", 9_000, 400), BETA]
    opting_out = [("alpha", "used", 8_600, 0), ("alpha", "opt_out_lmt", 6_000, 0), BETA]
    assert publish(warehouse, day(1, with_fixes), day(2, opting_out)).serving


def consenting(**opt_outs):
    """10,000 rows of alpha's, of which these opt out."""
    refused = [("alpha", f"opt_out_{signal}", count, 0) for signal, count in opt_outs.items()]
    return [("alpha", "used", 10_000 - sum(opt_outs.values()), 5_000), *refused, BETA]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (consenting(), "0.0% of rows opt out by a consent field, against 6.0%"),
        (consenting(device=550, zero_id=400), "0.0% of rows opt out by a consent field"),
        (consenting(lmt=420), "0.0% of rows opt out as opt_out_us_privacy .field us_privacy., against 2.0%"),
        (consenting(lmt=30, us_privacy=20), "0.5% of rows opt out by a consent field"),
    ],
)
def test_an_ssp_whose_opt_outs_stop_coming_is_held(warehouse, rows, words):
    publish(warehouse, day(1, consenting(lmt=400, us_privacy=200)))
    with pytest.raises(DayHeld, match=f"'alpha': {words}"):
        publish(warehouse, day(2, rows))


def test_no_ssp_is_too_small_to_lose_its_consent_fields(warehouse):
    publish(warehouse, day(1, [*USUAL, ("tiny", "used", 350, 0), ("tiny", "opt_out_lmt", 50, 0)]))
    with pytest.raises(DayHeld, match=r"'tiny'.*consent field"):
        publish(warehouse, day(2, [*USUAL, ("tiny", "used", 400, 0)]))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (consenting(lmt=400, us_privacy=200), consenting(lmt=200, us_privacy=110)),
        (consenting(lmt=400, us_privacy=200), consenting(lmt=400, gpp=190)),
        (consenting(lmt=400, coppa=60), consenting(lmt=400)),
        ([*consenting(lmt=400), ("alpha", "opt_out_lmt", 5_000, 0)], consenting(lmt=400)),
    ],
    ids=["a swing", "another signal", "a rare signal", "a bot leaves"],
)
def test_opt_outs_may_fall_for_ordinary_reasons(warehouse, before, after):
    assert publish(warehouse, day(1, before), day(2, after)).metrics["findings"] == []


def answered(by_fix, inferred):
    return [{"ssp": "alpha", "sampled": 5_000, "by_fix": by_fix, "inferred": inferred}]


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ((2_000, 2_000), (1_000, 3_000), "20% of usable requests are placed by their own fix .*, against 40%"),
        ((400, 3_000), (10, 3_000), "0% of usable requests are placed by their own fix .*, against 8%"),
        ((0, 3_000), (0, 1_000), "20% of usable requests get an answer .*, against 60%"),
    ],
)
def test_an_ssp_whose_answers_fall_is_held(warehouse, before, after, words):
    publish(warehouse, day(1, answers=answered(*before)))
    with pytest.raises(DayHeld, match=f"'alpha': {words}"):
        publish(warehouse, day(2, answers=answered(*after)))


def test_answers_are_compared_only_with_runs_of_the_method_that_counted_them(warehouse):
    days = [day(1), day(2, answers=answered(400, 4_000)), day(3, answers=answered(200, 3_000))]
    assert publish(warehouse, *days, day(4, method="paper-min-iat", answers=answered(0, 500))).serving


def test_junk_ssp_names_hold_no_day_and_do_not_swell_its_record(warehouse):
    def junk(name):
        return [*USUAL, *((f"{name} {number}", "malformed", 1, 0) for number in range(1_200))]

    record = publish(warehouse, day(1, junk("first")), day(2, junk("second")), day(2, junk("third")))
    assert (record.metrics["funnel"]["rows"], len(record.metrics["funnel"]["ssps"])) == (31_200, gate.MAX_SSPS)


def scaled(rows, factor):
    return [(ssp, outcome, int(count * factor), int(fixes * factor)) for ssp, outcome, count, fixes in rows]


@pytest.mark.parametrize(
    ("earlier", "first", "again", "words"),
    [
        ([], USUAL, [("alpha", "used", 3, 3)], "volume is 3 requests, against 10,000"),
        ([], scaled(USUAL, 0.01), [("alpha", "used", 3, 3)], "volume is 3 requests, against 300"),
        ([1], USUAL, scaled(USUAL, 20 / 24), "volume is 8,333 requests, against 10,000"),
        ([1], USUAL, scaled(USUAL, 0.97), "volume is 9,700 requests, against 10,000"),
        ([1], USUAL, [*scaled(USUAL[:2], 0.8), *scaled([BETA], 1.5)], "volume is 8,000 requests, against 10,000"),
        ([], USUAL, [("alpha", "used", 10_000, 0), BETA], "have a fix .*, against 56%"),
        ([], consenting(lmt=400), consenting(), "by a consent field, against 4.0%"),
    ],
)
def test_a_rerun_that_is_worse_than_the_run_it_replaces_is_held(warehouse, earlier, first, again, words):
    publish(warehouse, *map(day, earlier), day(2, first))
    before = served(warehouse)
    with pytest.raises(DayHeld, match=f"{words} in the run that it replaces"):
        publish(warehouse, day(2, again))
    assert served(warehouse) == before


def test_a_rerun_may_take_in_any_amount_of_late_logs_but_not_more_than_a_day_has(warehouse):
    assert publish(warehouse, day(1, scaled(USUAL, 0.1)), day(1), day(2)).serving
    with pytest.raises(DayHeld, match="volume is 40,000 requests, against 10,000 on recent days"):
        publish(warehouse, day(2, scaled(USUAL, 4)))


def test_a_rerun_of_a_forced_day_is_excused_its_faults_and_no_others(warehouse):
    publish(warehouse, day(1), day(2, [BETA]), force=True)
    assert publish(warehouse, day(2, [BETA])).serving
    with pytest.raises(DayHeld, match="'alpha': 0% of requests have a fix"):
        publish(warehouse, day(2, [("alpha", "used", 10_000, 0), BETA]))


def test_a_change_of_method_is_not_a_garbled_day(warehouse):
    without_ids = [("alpha", "used", 5_000, 2_800), ("alpha", "no_device_id", 5_000, 0), BETA]
    assert publish(warehouse, day(1), day(2, without_ids, method="paper-min-iat")).serving


def test_a_held_day_serves_nothing_and_blocks_no_later_one(warehouse):
    publish(warehouse, day(1))
    with pytest.raises(DayHeld):
        publish(warehouse, day(2, HALF_EMPTY))
    with pytest.raises(InputError, match="is held"):
        warehouse.day(october(2))
    assert publish(warehouse, day(3)).serving


def test_one_forced_day_accepts_a_lasting_change_and_a_return(warehouse):
    publish(warehouse, day(1), day(2), day(3))
    assert publish(warehouse, day(4, HALF_EMPTY), force=True).metrics["findings"]
    assert publish(warehouse, day(5, HALF_EMPTY), day(6)).serving


@pytest.mark.parametrize(
    ("keys", "area", "words"), [(400, SMALL, "lookup has 400 rows"), (1000, ELSEWHERE, "100% of its IPs in another")]
)
def test_a_rerun_whose_lookup_shrinks_or_churns_leaves_the_good_run_serving(warehouse, keys, area, words):
    usual = [answer(key, SMALL) for key in range(1000)]
    publish(warehouse, day(1, lookup=usual), day(2, lookup=usual))
    before = served(warehouse)
    with pytest.raises(DayHeld, match=words):
        publish(warehouse, day(2, lookup=[answer(key, area) for key in range(keys)]))
    assert statuses(warehouse) == [(1, "published"), (2, "published"), (2, "held")]
    assert served(warehouse) == before


def test_a_day_that_starts_with_no_evidence_may_have_a_small_lookup(warehouse):
    mature = day(2, lookup=[answer(key, SMALL) for key in range(1000)], depends_on=october(1))
    assert publish(warehouse, mature, day(60)).serving


def test_churn_is_measured_on_a_bounded_sample(warehouse, monkeypatch):
    monkeypatch.setattr(gate, "CHURN_SAMPLE_ROWS", 100)
    moved = [answer(key, ELSEWHERE if key < 160 else SMALL) for key in range(1600)]
    record = publish(warehouse, day(1, lookup=[answer(key, SMALL) for key in range(1600)]), day(2, lookup=moved))
    assert record.metrics["churn"] == {"compared": 50, "moved": 5}


def test_the_gate_speaks_of_outcomes_that_ingest_has():
    assert {*gate.FIELD_OF, *gate.OTHER_DAYS, *gate.UNDATED, gate.USED, gate.OPT_OUT_DEVICE} <= {
        outcome.name.lower() for outcome in Outcome
    }
