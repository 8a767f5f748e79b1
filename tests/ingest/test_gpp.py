import json
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.ingest.screening.gpp import gpp_outcome
from hyperlocal_spark.ingest.screening.outcomes import Outcome

ALPHABET = ascii_uppercase + ascii_lowercase + digits + "-_"
# Written by IAB Tech Lab's encoder, @iabgpp/cmpapi 3.2.0. Each `refused` string sets one field or one item of one:
# every notice, opt-out, child consent, secondary use, service-provider mode, GPC, and precise location at the place
# that the specification gives it. The first `used` string allows all those and refuses every other sensitive category.
REFERENCE = json.loads(Path(__file__).with_name("gpp_strings.json").read_text())


def encode(bits):
    padded = bits + "0" * (-len(bits) % 6)
    return "".join(ALPHABET[int(padded[at : at + 6], 2)] for at in range(0, len(padded), 6))


def fibonacci(number):
    bits = ""
    for weight in (34, 21, 13, 8, 5, 3, 2, 1):
        bits = str(int(weight <= number)) + bits
        number -= weight * (weight <= number)
    return bits.rstrip("0") + "1"


def id_list(ids):
    return f"{len(ids):012b}" + "".join("0" + fibonacci(b - a) for a, b in zip([0, *ids], ids, strict=False))


def core(choices, version=1):
    return encode(f"{version:06b}" + "".join(f"{choice:02b}" for choice in choices))


def gpp(sections):
    return "~".join([encode("000011000001" + id_list(sorted(sections))), *map(sections.get, sorted(sections))])


def headed(section_id, version, *parts):
    return ".".join([encode(f"{section_id:06b}{version:06b}" + id_list([1] * (len(parts) - 1))), *parts])


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("DBABL~BVQVAAAAAg", Outcome.OPT_OUT_GPP),
        ("DBABL~BVQqAAAAAg", Outcome.USED),
        ("DBABL~BVQqAAAAAg.QA", Outcome.USED),
        ("DBABL~BVQqAAAAAg.YA", Outcome.OPT_OUT_GPP),  # Global Privacy Control
        ("DBABL~BVQqAAAAAg DBABL~BVQVAAAAAg", Outcome.OPT_OUT_GPP),
        ("DBABTA~1YNN", Outcome.USED),
        ("DBABTA~1YYN", Outcome.OPT_OUT_GPP),
        ("DBACNYA~CPXxRfAPXxRfAAfKABENB-CgAAAAAAAAAAYgAAAAAAAA~1YYN", Outcome.OPT_OUT_GPP),
        ("DBAA", Outcome.USED),
        ("DBABUw~BVoAAQABAA.QA", Outcome.OPT_OUT_GPP),  # Delaware refuses item 8, precise location.
        ("DBABUw~BVoAAkABAA.QA", Outcome.USED),  # It allows item 8 and refuses item 9.
        ("DBABLA~CVQqAAAAABBA.QA", Outcome.OPT_OUT_GPP),  # A child under 13
        ("DBABBg~BUAAABRA.QA", Outcome.OPT_OUT_GPP),  # California, under 16
        ("DBABLA~CAAAAAAAAABk.QA", Outcome.OPT_OUT_GPP),  # Service-provider mode
        ("DBABLA~CKgAAAAAAABA.QA", Outcome.OPT_OUT_GPP),  # No notices
        ("DBABLA~CVQqAAAAAAFA.QA", Outcome.OPT_OUT_GPP),  # Secondary use
        ("DBABLA~CAAAAAAAAQA.QA", Outcome.USED),  # Version 2 in the short layout
        (gpp({7: core([0] * 21 + [1, 0, 0, 1, 0, 0], version=2)}), Outcome.OPT_OUT_GPP),  # Its first child consent
        (gpp({7: core([0] * 21 + [1, 0, 0, 1, 0, 0]) + "AA"}), Outcome.OPT_OUT_GPP),  # Padded to the long one's length
        (gpp({7: core([0] * 27 + [1, 0, 1, 0, 0])}), Outcome.OPT_OUT_GPP),  # Version 1 in the long layout
        (gpp({7: headed(7, 3, core([2, 2] + [1] * 7), "Q")}), Outcome.USED),
        (gpp({7: headed(7, 3, core([2, 1] + [0] * 7), "Q")}), Outcome.OPT_OUT_GPP),
        (gpp({7: headed(7, 3, core([1, 0] + [0] * 7), "Q")}), Outcome.OPT_OUT_GPP),
        (gpp({24: headed(24, 1, core([2] + [0] * 7), "Q")}), Outcome.USED),
        (gpp({24: headed(24, 1, core([2] + [0] * 7), "Y")}), Outcome.OPT_OUT_GPP),
        (gpp({25: headed(25, 1, core([2] + [0] * 8), encode("01" * 7 + "10"))}), Outcome.USED),
        (gpp({25: headed(25, 1, core([2] + [0] * 8), encode("10" * 7 + "01"))}), Outcome.OPT_OUT_GPP),
        (gpp({7: core([3] + [0] * 26)}), Outcome.UNREADABLE_GPP),
        ("DBABL~BVQq", Outcome.UNREADABLE_GPP),
        ("DBABL", Outcome.UNREADABLE_GPP),
        ("BVQqAAAAAg", Outcome.UNREADABLE_GPP),
        ("${GPP_STRING}", Outcome.UNREADABLE_GPP),
        (gpp({7: core([2] * 32, version=9)}), Outcome.UNREADABLE_GPP),
        (gpp({40: core([2] * 32)}), Outcome.UNREADABLE_GPP),
        pytest.param("DBABL~BVQq" + "A" * 10_000, Outcome.UNREADABLE_GPP, id="too long"),
    ],
)
def test_a_string_has_its_outcome(text, outcome):
    assert gpp_outcome(text) == outcome


@pytest.mark.parametrize("section", REFERENCE)
def test_the_reference_encoders_strings_are_read_as_they_were_meant(section):
    outcomes = {kind: set(map(gpp_outcome, strings.split())) for kind, strings in REFERENCE[section].items()}
    assert outcomes == {"used": {Outcome.USED}, "refused": {Outcome.OPT_OUT_GPP}}


@given(st.dictionaries(st.integers(7, 27), st.sampled_from(["used", "refused"]), max_size=5))
def test_any_one_section_can_opt_out(kinds):
    by_id = dict(enumerate(REFERENCE.values(), start=7))
    sections = {number: by_id[number][kind].split()[0].split("~")[1] for number, kind in kinds.items()}
    assert gpp_outcome(gpp(sections)) == (Outcome.OPT_OUT_GPP if "refused" in kinds.values() else Outcome.USED)


@given(st.sampled_from(["", "DB", "DBABL~", "DBABL~H"]), st.text(ALPHABET + "~. é", max_size=40))
def test_no_text_raises(start, rest):
    assert gpp_outcome(start + rest) in (Outcome.USED, Outcome.OPT_OUT_GPP, Outcome.UNREADABLE_GPP)
