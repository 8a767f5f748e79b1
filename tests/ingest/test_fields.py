import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.ingest.formats.advice import shown
from hyperlocal_spark.ingest.formats.delimited import find_layout
from hyperlocal_spark.ingest.formats.fields import dotted, map_fields
from hyperlocal_spark.settings.logs import FIELDS, Source


def mapped(names, **source):
    columns = [tuple(name.split(".")) for name in names.split(",")]
    mapping = map_fields(columns, columns, Source(**source))
    return {field: ",".join(map(dotted, found)) for field, found in mapping.items()}


@pytest.mark.parametrize(
    ("field", "names"),
    [
        ("ts", "Timestamp,EVENT_TIME,eventTime"),
        ("nuid", "IFA,maid,Device ID,device_ifa,bid.device.ifa"),
        ("lat", "Latitude,device_geo_lat,request.device.geo.lat"),
        ("lon", "lng,LONGITUDE"),
        ("lmt", "is_lmt,Limit Ad Tracking,device_lmt,privacy.lmt,lmt_flag,is_opt_out"),
        ("gdpr", "gdpr_applies,gdpr.applies,regs_ext_gdpr"),
        ("us_privacy", "USPrivacy,ccpa,usp_string,regs.ext.us_privacy,ccpa_consent"),
        ("gpp", "gpp_string,IAB GPP"),
    ],
)
def test_common_spellings_need_no_mapping(field, names):
    for name in names.split(","):
        assert mapped(name) == {field: name}


def test_look_alikes_are_left_alone():
    assert mapped("user.geo.lat,gdpr_consent,ccpa_applies,carrier,isp,server_ip") == {}


def test_an_envelopes_own_address_is_not_the_devices():
    assert mapped("ip,request.device.ip") == {"ip": "request.device.ip"}


def test_mapping_one_consent_column_does_not_hide_another():
    assert mapped("lmt,blocked", fields={"lmt": "blocked"}) == {"lmt": "blocked,lmt"}
    assert mapped("lmt", fields={"lmt": []}) == {}


@given(
    names=st.permutations(FIELDS),
    separator=st.sampled_from(",;\t|"),
    titles=st.lists(st.sampled_from(["Bid log", "Exported 2026-10-01, page 1", "sep=;", "a;b,c|d"]), max_size=3),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    quote=st.sampled_from(["", '"']),
)
def test_the_header_is_found_however_the_file_was_saved(names, separator, titles, case, quote):
    header = separator.join(f"{quote}{case(name)}{quote}" for name in names)
    lines = [line.encode() for line in (*titles, header, separator.join(["8.8.8.8"] * len(names)))]
    layout = find_layout(lines, Source(), 10)
    assert (layout.separator, layout.header) == (separator, tuple(map(case, names)))
    assert layout.preamble == set(lines[:-1])


@given(st.one_of(st.ip_addresses(), st.uuids()))
def test_a_name_that_is_an_address_or_an_id_is_never_shown(value):
    assert str(value) not in shown("by_user", str(value))
