"""The consent rules that Spark can apply to a row's own values. GPP strings are decoded in `gpp`."""

from collections.abc import Mapping, Sequence
from itertools import product

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType

from hyperlocal_spark.ingest.screening.devices import is_zero_id
from hyperlocal_spark.ingest.screening.holders import as_text, consent_pairs, held, is_unreadable, keys_of, unwrapped
from hyperlocal_spark.ingest.screening.once import Once
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.screening.values import FALSE, MISSING, TRUE, Value, any_of, first_of, is_set, stated, text
from hyperlocal_spark.settings.logs import CONSENT_FIELDS, Source

Fields = Mapping[str, Sequence[Value]]

# Beside the fields: the values to search for consent keys, and those of them that can only be objects.
HOLDERS, OBJECTS = "holders", "objects"
FLAGS = {
    "lmt": Outcome.OPT_OUT_LMT,
    "dnt": Outcome.OPT_OUT_DNT,
    "coppa": Outcome.OPT_OUT_COPPA,
    "gdpr": Outcome.OPT_OUT_GDPR,
    "gpc": Outcome.OPT_OUT_GPC,
}
# Of iOS's tracking statuses. 0 to 2 are not asked, restricted and denied.
AUTHORIZED = ("3", "3.0", "authorized", "att_authorized", "atts_authorized", "att_status_authorized")
# A US Privacy string is a version, then notice given, sale opted out of, and agreement signed.
NOT_OPTED_OUT = tuple("".join(letters) for letters in product("1", "yn-", "n-", "yn-"))
DOES_NOT_APPLY = "1---"
AS_USUALLY_WRITTEN = tuple(map(str.upper, NOT_OPTED_OUT))
EUROPEAN_SECTION_ID = r"(?<![\w.-])[12](?!\d)|(?i)tcf_?eu"
OTHER_SECTION_NAME = r"\b(gpp_section_(id_)?)?(us_?[a-z0-9_]+|tcf_?ca\w*|gpp_header|gpp_signal_integrity|unspecified)\b"
# US sections start with at most 14 characters. Europe's and Canada's have over 30.
US_SECTION = rf"~(?!{DOES_NOT_APPLY})[\w=-]{{4,14}}(?![\w=-])"


def with_held_values(fields: Fields, source: Source, once: Once) -> Fields:
    """The fields, each consent field with one more value: what the row's holders say of it."""
    if not fields.get(HOLDERS):
        return fields
    pairs = once(consent_pairs(fields[HOLDERS]))
    wanted = [field for field in CONSENT_FIELDS if source.fields.get(field) != ()]
    return {**fields, **{field: [*fields.get(field, ()), held(pairs, keys_of([field]))] for field in wanted}}


def refusals(fields: Fields) -> list[Column]:
    """For each signal, in order of precedence: its outcome if it forbids the row's use, else null."""
    rules = [
        *((flag, _refuses, outcome) for flag, outcome in FLAGS.items()),
        ("gpp_sid", lambda value: as_text(value).rlike(EUROPEAN_SECTION_ID), Outcome.OPT_OUT_GDPR),
        ("atts", lambda value: _is_other_than(value, AUTHORIZED), Outcome.OPT_OUT_ATTS),
        ("non_personalized", _gives_reason, Outcome.OPT_OUT_PRIVACY_TREATMENTS),
        ("allow_user_data_collection", lambda value: _is_other_than(value, TRUE), Outcome.OPT_OUT_PRIVACY_TREATMENTS),
        ("nuid", lambda value: is_zero_id(text(value)), Outcome.OPT_OUT_ZERO_ID),
    ]
    outcomes = [
        F.when(any_of(map(rule, fields[field])), outcome.value) for field, rule, outcome in rules if fields.get(field)
    ]
    outcomes += map(_us_privacy_refusal, fields.get("us_privacy", ()))
    unreadable = [*map(is_unreadable, fields.get(OBJECTS, ())), *map(_is_not_ids, fields.get("gpp_sid", ()))]
    return [*outcomes, F.when(any_of(unreadable), Outcome.UNREADABLE_CONSENT.value)]


def gpp_strings(values: Sequence[Value]) -> Column:
    """The row's GPP strings with spaces between, so that any of them can opt out; or null."""
    strings = [F.when(as_text(v).startswith("DB"), as_text(v)).otherwise(stated(unwrapped(v))) for v in values]
    if len(strings) < 2:
        return first_of(strings, "string")
    return F.when(F.coalesce(*strings).isNotNull(), F.concat_ws(" ", *strings))


def has_signal(fields: Fields) -> Column:
    """Whether the person's choice was passed on. `coppa` and `gdpr` only say which law applies."""
    flags = ("lmt", "dnt", "gpc", "atts", "allow_user_data_collection")
    choices = [
        _is_other_than(value, (DOES_NOT_APPLY,)) for field in (*flags, "us_privacy") for value in fields.get(field, ())
    ]
    choices += [as_text(value).rlike(US_SECTION) for value in fields.get("gpp", ())]
    return F.coalesce(any_of(choices), F.lit(False))


def _word(value: Value) -> Column:
    return F.lower(unwrapped(value))


def _is_other_than(value: Value, words: tuple[str, ...]) -> Column:
    """Whether it says anything else: a refusal in an unknown form is still a refusal. May be null."""
    return F.when(~as_text(value).isin(*words), ~_word(value).isin(*words, *MISSING))  # The cheap test first.


def _refuses(flag: Value) -> Column:
    if flag.inverted:
        return _is_other_than(flag, TRUE)
    return is_set(flag) if flag.is_number or isinstance(flag.type, BooleanType) else _is_other_than(flag, FALSE)


def _gives_reason(value: Value) -> Column:
    """A flag, or a list of reasons, in which even 0 is one."""
    return _refuses(value) | as_text(value).rlike(r"^\[\s*0")


def _is_not_ids(value: Value) -> Column:
    has_other_words = F.regexp_replace(_word(value), OTHER_SECTION_NAME, "").rlike("[a-z]")
    return F.when(as_text(value).rlike("[a-zA-Z]"), has_other_words & _is_other_than(value, FALSE))


def _us_privacy_refusal(value: Value) -> Column:
    letters = _word(value)
    refused = F.when(F.substring(letters, 3, 1) == "y", Outcome.OPT_OUT_US_PRIVACY.value)
    is_unusual = _is_other_than(value, AS_USUALLY_WRITTEN + NOT_OPTED_OUT + FALSE)
    return F.when(is_unusual, refused.otherwise(Outcome.UNREADABLE_US_PRIVACY.value))
