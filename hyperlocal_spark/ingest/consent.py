"""The consent rules that Spark can apply to a row's own values. GPP strings are decoded in `gpp`."""

from collections.abc import Mapping, Sequence
from itertools import product

from pyspark.sql import Column
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.devices import is_zero_id
from hyperlocal_spark.ingest.jvm import one_of
from hyperlocal_spark.ingest.outcomes import Outcome
from hyperlocal_spark.ingest.values import (
    FALSE,
    MISSING,
    Value,
    any_of,
    first_of,
    is_set,
    is_stated,
    stated,
    text,
    word,
)

FLAGS = {
    "lmt": Outcome.OPT_OUT_LMT,
    "dnt": Outcome.OPT_OUT_DNT,
    "coppa": Outcome.OPT_OUT_COPPA,
    "gdpr": Outcome.OPT_OUT_GDPR,
    "gpc": Outcome.OPT_OUT_GPC,
}
# A US Privacy string is a version, then notice given, sale opted out of, and agreement signed.
NOT_OPTED_OUT = tuple("".join(letters) for letters in product("1", "yn-", "n-", "yn-"))
DOES_NOT_APPLY = "1---"
AS_USUALLY_WRITTEN = tuple(map(str.upper, NOT_OPTED_OUT))


def refusals(fields: Mapping[str, Sequence[Value]]) -> list[Column]:
    """For each signal, in order of precedence: its outcome if it forbids the row's use, else null."""
    outcomes = [
        F.when(any_of(map(is_set, fields[flag])), outcome.value) for flag, outcome in FLAGS.items() if flag in fields
    ]
    outcomes += [F.when(is_zero_id(text(value)), Outcome.OPT_OUT_ZERO_ID.value) for value in fields.get("nuid", ())]
    outcomes += map(_us_privacy_refusal, fields.get("us_privacy", ()))
    return outcomes


def gpp_strings(values: Sequence[Value]) -> Column:
    """The row's GPP strings with spaces between, so that any of them can opt out; or null."""
    strings = [stated(F.trim(text(value))) for value in values]
    if len(strings) < 2:
        return first_of(strings, "string")
    return F.when(F.coalesce(*strings).isNotNull(), F.concat_ws(" ", *strings))


def _us_privacy_refusal(value: Value) -> Column:
    letters = word(value)
    refused = F.when(F.substring(letters, 3, 1) == "y", Outcome.OPT_OUT_US_PRIVACY.value)
    is_unusual = F.when(~one_of(text(value), AS_USUALLY_WRITTEN), ~one_of(letters, NOT_OPTED_OUT + FALSE + MISSING))
    return F.when(is_unusual, refused.otherwise(Outcome.UNREADABLE_US_PRIVACY.value))


def has_signal(fields: Mapping[str, Sequence[Value]]) -> Column:
    """Whether the person's choice was passed on. `coppa` and `gdpr` only say which law applies."""
    choices = [is_stated(value) for field in ("lmt", "dnt", "gpc", "gpp") for value in fields.get(field, ())]
    choices += [is_stated(value) & (word(value) != DOES_NOT_APPLY) for value in fields.get("us_privacy", ())]
    return any_of(choices)
