"""OpenRTB's enumerations, by number or by name as Protobuf's JSON and people write them."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.screening.values import Value, number, text, word

GEO_TYPES = {1: "(^|_)gps", 2: "(^|_)ip($|[_ ])", 3: "(^|_)user"}
CONNECTION = "^(connection_?(type_?)?)?"
CELLULAR = CONNECTION + "([3-7]([.]0)?$|[2-6]g|cell|mobile|carrier|wwan|lte|nr$|edge|gprs|umts|hs.?pa|cdma)"
NOT_CELLULAR = (
    CONNECTION + "([12]([.]0)?$|wi.?fi|wlan|wired|ethernet|cable|dsl|fib|broadband|corporate|dial|satellite|fixed)"
)


def is_cellular(value: Value) -> Column:
    if value.is_number:
        return F.when((value.column >= 1) & (value.column <= 7), value.column >= 3)
    code, name = text(value), word(value)
    return (
        F.when(F.octet_length(code) == 1, F.when((code >= "1") & (code <= "7"), code >= "3"))
        .when(name.rlike(NOT_CELLULAR), False)
        .when(name.rlike(CELLULAR), True)
    )


def geo_type_of(value: Value) -> Column:
    if value.is_number:
        return number(value)
    name = word(value)
    return F.coalesce(number(value), *(F.when(name.rlike(pattern), code) for code, pattern in GEO_TYPES.items()))
