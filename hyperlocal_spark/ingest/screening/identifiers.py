"""Ids and addresses as text, however they are stored."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType

from hyperlocal_spark.ingest.screening.values import Value, any_of, first_of, is_printable, stated, text

# What an ad server should have filled in: [IFA], ${IFA}, %%IFA%%, __IFA__, %5BIFA%5D, $IFA.
MACRO = r"(?i)^(?:(?:%5B|%7B|%24|[\W_])++(?:md5|sha1|[a-z_. :-])+(?:%5D|%7D|[\W_])+|\$[a-z_]+)$"
MACRO_STARTS = "[{$%_<#"


def id_text(value: Value) -> Column:
    written = text(value)
    is_macro = any_of(map(written.startswith, MACRO_STARTS)) & written.rlike(MACRO)  # The cheap test first.
    return F.when(~is_macro, stated(written))


def address_text(value: Value) -> Column:
    """A macro needs no test here, since it is no address."""
    if isinstance(value.type, ArrayType):
        return stated(F.array_join(value.column.cast("array<string>"), ","))
    if isinstance(value.type, BinaryType):
        digits, size = F.hex(value.column), F.when(~is_printable(value.column), F.octet_length(value.column))
        v4, v6 = _dotted(F.conv(digits, 16, 10).cast("long")), F.regexp_replace(digits, "(.{4})(?!$)", "$1:")
        is_v4 = F.octet_length(value.column) == 4  # Four bytes may be printable by chance.
        return F.when(is_v4, v4).when(size == 16, v6).otherwise(stated(text(value)))
    if value.is_integer_address:
        number = F.when(text(value).rlike(r"^-?\d{1,10}$"), text(value).cast("long"))
        return F.when(number.between(-(2**31), 2**32 - 1), _dotted(number)).otherwise(stated(text(value)))
    return stated(text(value))


def every_address(texts: Sequence[Column]) -> Column:
    """As a list, of which the first public one is used: a private `ip` may stand beside a public `ipv6`."""
    if len(texts) < 2:
        return first_of(texts, "string")
    return F.when(F.coalesce(*texts).isNotNull(), F.concat_ws(",", *texts))


def _dotted(number: Column) -> Column:
    return F.concat_ws(".", *(F.shiftright(number, bits).bitwiseAND(255) for bits in (24, 16, 8, 0)))
