"""From a log's own columns to ours, with the first rule that each row breaks."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.ingest.screening import consent
from hyperlocal_spark.ingest.screening.consent import Fields
from hyperlocal_spark.ingest.screening.devices import identify_device, scope_of_id
from hyperlocal_spark.ingest.screening.enumerations import geo_type_of, is_cellular
from hyperlocal_spark.ingest.screening.identifiers import address_text, every_address, id_text
from hyperlocal_spark.ingest.screening.once import Steps
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.screening.times import DAY, EARLIEST_S, epoch_micros, read_time, start_of
from hyperlocal_spark.ingest.screening.values import (
    MISSING,
    Value,
    amount,
    any_of,
    first_of,
    is_set,
    merged,
    number,
    stated,
    text,
    word,
)
from hyperlocal_spark.settings.logs import IP_FORMS, Consent, Source

COLUMNS = (
    *("request_id", "ts", "ssp", "app", "device", "id_scope", "ip", "ip_form", "cellular"),
    *("lat", "lon", "geo_type", "accuracy", "lastfix", "gpp", "opted_out", "outcome"),
)
MAX_SSP_CHARACTERS = 64
MAX_FLOAT = 3e38
US = (
    *("us", "usa", "united states", "united states of america", "840"),
    *("pr", "pri", "puerto rico", "630", "gu", "gum", "guam", "316", "vi", "vir", "us virgin islands", "850"),
    *("as", "asm", "american samoa", "016", "16", "mp", "mnp", "northern mariana islands", "580", "um", "umi", "581"),
)
NO_COUNTRY = (*MISSING, "--", "zz", "zzz", "xx", "xxx", "unk")


def screen(
    rows: DataFrame,
    fields: Fields,
    kept: Mapping[str, Column],
    flaw: Column | None,
    *,
    source: Source,
    rules: Consent,
    day: date | None,
    margin: timedelta,
) -> DataFrame:
    """One row of `COLUMNS` and `kept` for each row. With no `day`, any day will do."""
    # The cells of a malformed row may have slid, and put an IP where it would be stored.
    intact = (lambda column: column) if flaw is None else (lambda column: F.when(flaw.isNull(), column))

    def first(field: str, kind: str, convert: Callable[[Value], Column] = text) -> Column:
        return first_of([convert(value) for value in merged(fields.get(field, ()))], kind)

    steps, zone = Steps(rows), rows.sparkSession.conf.get("spark.sql.session.timeZone") or ""
    ssp = F.coalesce(intact(first("ssp", "string", _ssp_name)), F.lit((source.name or "unknown")[:MAX_SSP_CHARACTERS]))
    nuid, user_id = (list(map(id_text, fields.get(name, ()))) for name in ("nuid", "user_id"))
    ip = list(map(id_text if source.ips == "hashed" else address_text, fields.get("ip", ())))
    fields = consent.with_held_values(fields, source, steps.once)
    refusal = steps.once(first_of(consent.refusals(fields), "int"))
    converted = {
        "request_id": intact(first("request_id", "string")),
        "ts": first("ts", "timestamp", lambda value: read_time(value, source, zone, steps.once)),
        "ssp": ssp,
        "app": intact(first("app", "string", lambda value: stated(text(value)))),
        "device": identify_device(nuid, user_id, ssp, source.placeholder_ids, steps.once),
        "ifa_type": first("ifa_type", "string", word),
        "ip": first_of(ip, "string") if source.ips == "hashed" else every_address(ip),
        "cellular": first("connection_type", "boolean", is_cellular),
        **{name: first(name, "double", number) for name in ("lat", "lon")},
        "geo_type": first("geo_type", "double", geo_type_of),
        **{name: first(name, "double", amount) for name in ("accuracy", "lastfix")},
        "gpp": consent.gpp_strings(fields.get("gpp", ())),
        "flaw": F.lit(None).cast("int") if flaw is None else flaw,
        "refusal": refusal,
        "broken_rule": first_of(_broken_rules(fields, ssp, refusal, rules), "int"),
        **{f"kept_{position}": intact(column) for position, column in enumerate(kept.values())},
    }
    # Two projections, so that Spark converts each value once however often the second names it.
    lat, lon, geo_type = F.col("lat"), F.col("lon"), F.col("geo_type")
    is_fix = (F.abs(lat) <= 90) & (F.abs(lon) <= 180) & ((lat != 0) | (lon != 0))
    return steps.rows.select(*(column.alias(name) for name, column in converted.items())).select(
        *("request_id", "ts", "ssp", "app", "device"),
        scope_of_id(F.col("ifa_type"), F.col("ssp"), F.col("app")).alias("id_scope"),
        "ip",
        F.lit(IP_FORMS.index(source.ips)).cast("byte").alias("ip_form"),
        "cellular",
        F.when(is_fix, lat).alias("lat"),
        F.when(is_fix, lon).alias("lon"),
        F.when((geo_type >= 1) & (geo_type <= 3), geo_type.cast("byte")).alias("geo_type"),
        _measure(F.col("accuracy")).alias("accuracy"),
        _age_of_fix(F.col("lastfix"), F.col("ts")).alias("lastfix"),
        "gpp",
        F.col("refusal").isNotNull().alias("opted_out"),  # Even where an earlier rule gives the outcome.
        _outcome(F.col("ts"), F.col("flaw"), F.col("broken_rule"), day, margin).cast("byte").alias("outcome"),
        *(F.col(f"kept_{position}").alias(name) for position, name in enumerate(kept)),
    )


def _outcome(ts: Column, flaw: Column, broken_rule: Column, day: date | None, margin: timedelta) -> Column:
    on_the_day = F.coalesce(flaw, F.when(ts.isNull(), Outcome.NO_TIME.value), broken_rule, F.lit(Outcome.USED.value))
    if day is None:
        return on_the_day
    start = start_of(day)
    is_usable_margin = (ts >= start - margin) & flaw.isNull() & broken_rule.isNull()
    earlier = F.when(is_usable_margin, Outcome.BEFORE_MIDNIGHT.value).otherwise(Outcome.OTHER_DAY.value)
    return F.when(ts >= start + DAY, Outcome.OTHER_DAY.value).when(ts < start, earlier).otherwise(on_the_day)


def _broken_rules(fields: Fields, ssp: Column, refusal: Column, rules: Consent) -> list[Column]:
    """For each rule, in order of precedence: its outcome if the row breaks it, else null."""
    allowed = [name.strip().lower()[:MAX_SSP_CHARACTERS] for name in rules.allowed_ssps or ()]
    is_barred = F.lit(False) if rules.allowed_ssps is None else ~F.lower(ssp).isin(allowed)
    return [
        F.when(is_barred, Outcome.SSP_NOT_ALLOWED.value),
        F.when(any_of(map(is_set, merged(fields.get("test", ())))), Outcome.TEST.value),
        refusal,
        *([F.when(~consent.has_signal(fields), Outcome.NO_CONSENT_SIGNAL.value)] if rules.require_signal else []),
        F.when(any_of(map(_is_abroad, merged(fields.get("country", ())))), Outcome.OUTSIDE_US.value),
    ]


def _ssp_name(value: Value) -> Column:
    name = text(value)
    needs_cutting = name.startswith(" ") | name.endswith(" ") | (F.octet_length(name) > MAX_SSP_CHARACTERS)
    return F.when(needs_cutting, stated(F.left(F.trim(name), F.lit(MAX_SSP_CHARACTERS)))).otherwise(stated(name))


def _is_abroad(value: Value) -> Column:
    return F.when(text(value) != "USA", ~F.replace(word(value), F.lit(".")).isin(*US, *NO_COUNTRY))


def _age_of_fix(lastfix: Column, ts: Column) -> Column:
    """Some SDKs send the fix's time in place of its age, and a phone's clock may run ahead."""
    since_fix = F.abs(F.unix_micros(ts) - epoch_micros(lastfix)) / 1e6
    return F.when(lastfix.between(EARLIEST_S, MAX_FLOAT), since_fix.cast("float")).otherwise(_measure(lastfix))


def _measure(size: Column) -> Column:
    """Null unless finite and not negative: -1 is a common way to say unknown."""
    return F.when((size >= 0) & (size < MAX_FLOAT), size.cast("float"))
