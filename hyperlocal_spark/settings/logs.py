"""Where the logs are, how to read them, and whose requests may be used."""

import hashlib
import os
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, StringConstraints, field_serializer, field_validator, model_validator

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.settings.section import Names, Section
lazy from hyperlocal_spark.runtime.storage import read_bytes

SPARKS_OWN = ("xml", "text")  # Files that only Spark's reader knows.
FILE_FORMATS = ("auto", "parquet", "orc", "avro", "csv", "tsv", "json", "openrtb", *SPARKS_OWN)  # Others are tables.
IP_FORMS = ("auto", "raw", "truncated", "hashed")
CONSENT_FLAGS = ("lmt", "dnt", "coppa", "gdpr", "gpc", "non_personalized")
CONSENT_FIELDS = (*CONSENT_FLAGS, "atts", "allow_user_data_collection", "us_privacy", "gpp", "gpp_sid")
INVERTED = "!"  # Before the name of a column that is set to allow, and not to refuse.
FIELDS = (
    *("request_id", "ts", "ssp", "app", "nuid", "ifa_type", "user_id", "ip", "connection_type"),
    *("lat", "lon", "geo_type", "accuracy", "lastfix", "country", "test"),
    *CONSENT_FIELDS,
)


def _fingerprint(value: object) -> str:
    """Settings are recorded with each day, where a change must show and an id, address or password must not."""
    return hashlib.sha256(str(value).encode()).hexdigest()[:4]


Character = Annotated[str, Field(min_length=1, max_length=1)]


@dataclass(frozen=True)
class UpstreamHash:
    """How addresses were hashed before they reached the logs."""

    algorithm: Literal["md5", "sha1", "sha256"]
    salt: bytes = field(default=b"", repr=False)
    salt_position: Literal["before", "after"] = "before"

    def of(self, address_text: str) -> str:
        address = address_text.encode()
        salted = self.salt + address if self.salt_position == "before" else address + self.salt
        return hashlib.new(self.algorithm, salted, usedforsecurity=False).hexdigest()


class Source(Section):
    """One feed of logs."""

    path: str | None = None
    table: str | None = None  # In Spark's catalog.
    name: str | None = None  # The SSP of rows that name none.
    optional: bool = False  # Whether a day may run without it.
    marker: str | None = None  # A file that says that the day's logs are whole.
    skip: Names = ()  # Patterns for the names of files that are not logs.
    format: Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True)] = "auto"
    options: dict[str, str | int | float | bool] = Field(default_factory=dict, repr=False)  # Of Spark's reader.
    filter: str | None = Field(default=None, repr=False)  # Spark SQL, which may hold {date}.
    separator: Character | None = None
    escape: Character | None = None  # Before a separator that is part of a cell.
    columns: Names = ()  # By position, for files with no header.
    request: str | None = None  # Where an envelope keeps its BidRequest.
    fields: dict[str, Names] = Field(default_factory=dict)
    expressions: dict[str, str] = Field(default_factory=dict, repr=False)  # Spark SQL, by field.
    not_consent: Names = ()  # Columns that only look like consent.
    time_unit: Literal["auto", "s", "ms", "us", "ns"] = "auto"
    time_pattern: str | None = None
    time_zone: str = "UTC"  # Of times that state none.
    placeholder_ids: Names = Field(default=(), repr=False)
    ips: Literal["auto", "raw", "truncated", "hashed"] = "auto"
    ip_hash: Literal["md5", "sha1", "sha256"] | None = None
    ip_salt_file: str | None = None
    ip_salt_env: str | None = None
    ip_salt_position: Literal["before", "after"] = "before"

    @property
    def named(self) -> dict[str, list[str]]:
        """The columns that `fields` names, inverted or not."""
        return {field: [name.removeprefix(INVERTED) for name in names] for field, names in self.fields.items()}

    @property
    def is_table(self) -> bool:
        return bool(self.table) or self.format not in FILE_FORMATS

    @property
    def is_located(self) -> bool:
        """A database may be found by its options alone."""
        return bool(self.path or self.table or (self.is_table and {"url", "table", "path"} & self.options.keys()))

    def inverts(self, field: str, column: str) -> bool:
        return INVERTED + column.strip().lower() in (name.strip().lower() for name in self.fields.get(field, ()))

    def is_irrelevant(self, column: str) -> bool:
        """Whether `not_consent` lists the column, or one that it is nested in."""
        return f"{column.strip().lower()}.".startswith(tuple(f"{name.strip().lower()}." for name in self.not_consent))

    @field_serializer("placeholder_ids")
    def _without_ids(self, ids: Names) -> list[str]:
        return list(map(_fingerprint, ids))

    @field_serializer("options", "expressions")
    def _without_values(self, values: dict[str, Any]) -> dict[str, str]:
        return {name: _fingerprint(value) for name, value in values.items()}

    @field_serializer("filter")
    def _without_literals(self, sql: str | None) -> str | None:
        return sql and _fingerprint(sql)

    @model_validator(mode="after")
    def _in_one_place(self) -> Self:
        if self.path and self.table:
            raise ValueError("a source has both a path and a table. Keep one")
        return self

    @field_validator("fields", "expressions")
    @classmethod
    def _known_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for name, columns in fields.items():
            if name not in FIELDS:
                likely = get_close_matches(name.lower(), FIELDS, n=1) or FIELDS
                raise ValueError(f"{name} is not a field. Use {', '.join(likely)}")
            if (
                name not in CONSENT_FLAGS
                and isinstance(columns, tuple)
                and any(c.startswith(INVERTED) for c in columns)
            ):
                raise ValueError(f"{name} cannot be inverted. Put {INVERTED} only under {', '.join(CONSENT_FLAGS)}")
        return fields

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            return ZoneInfo(zone).key
        except KeyError, ValueError, OSError:
            raise ValueError(f"{zone} is not a time zone. Use a name such as America/New_York") from None


class Logs(Source):
    """Its own keys describe the logs at --logs, and are the defaults of every entry in `sources`."""

    sources: tuple[Source, ...] = ()
    neighbouring_days: bool = False  # For folders that follow arrival time.

    def resolve(self, path: str | None = None) -> list[Source]:
        """The sources of a run, defaults filled in. `path` goes to the source that has none, or else is one more."""
        path = path or self.path
        sources = [self._with_defaults(source) for source in self.sources]
        own = self._with_defaults(Source(table=None if path else self.table))
        if all(source.is_located for source in sources) and (path or own.table or not sources):
            sources.append(own)
        if not (path or all(source.is_located for source in sources)):
            raise InputError(
                "There are no logs to read. Give --logs or logs.table, or a path or table for each of [[logs.sources]]."
            )
        return [source if source.is_located else source.model_copy(update={"path": path}) for source in sources]

    @cached_property
    def upstream_hash(self) -> UpstreamHash | None:
        """The one hash that the sources declare, with its salt."""
        source = next((source for source in self._declared() if source.ip_hash), None)
        if source is None or source.ip_hash is None:
            return None
        return UpstreamHash(source.ip_hash, _read_salt(source), source.ip_salt_position)

    def _with_defaults(self, source: Source) -> Source:
        defaults = self.model_fields_set & set(Source.model_fields) - source.model_fields_set - {"path", "table"}
        update = {name: getattr(self, name) for name in defaults}
        expressions = {field: sql for field, sql in self.expressions.items() if field not in source.fields}
        mapping = {"fields": self.fields | source.fields, "expressions": expressions | source.expressions}
        return source.model_copy(update=update | mapping)

    def _declared(self) -> list[Source]:
        return [*map(self._with_defaults, self.sources), self]

    @model_validator(mode="after")
    def _can_be_matched(self) -> Self:
        sources = self._declared()
        hashes = {(s.ip_hash, s.ip_salt_file, s.ip_salt_env, s.ip_salt_position) for s in sources if s.ip_hash}
        if sum(not source.is_located for source in sources[:-1]) > 1:
            raise ValueError("several sources have no path, and only one can take --logs. Give the others a path")
        if any((source.ip_salt_file or source.ip_salt_env) and not source.ip_hash for source in sources):
            raise ValueError("a salt is given with no hash. Set ip_hash beside it")
        if any(source.ip_salt_file and source.ip_salt_env for source in sources):
            raise ValueError("ip_salt_file and ip_salt_env are both given. Keep one")
        if len(hashes) > 1:
            raise ValueError("the sources' IPs are hashed in different ways and cannot be matched. Run them apart")
        feeds = sources[:-1]
        undeclared = any(source.ips == "hashed" and not source.ip_hash for source in feeds)
        if undeclared and (hashes or any(source.ips in ("raw", "truncated") for source in feeds)):
            raise ValueError(
                "a source's IPs are hashed in an undeclared way and cannot be matched with the other sources'. "
                "Set its ip_hash, or run it apart"
            )
        return self


class Consent(Section):
    require_signal: bool = False  # Whether silence is an opt-out.
    allowed_ssps: Names | None = None  # All, unless given.


def _read_salt(source: Source) -> bytes:
    if source.ip_salt_env:
        if salt := os.environ.get(source.ip_salt_env):
            return salt.encode()
        raise InputError("The variable that ip_salt_env names is not set. Put the upstream hash's salt in it.")
    if not source.ip_salt_file:
        return b""
    try:
        return read_bytes(source.ip_salt_file).rstrip(b"\r\n")
    except OSError:
        raise InputError("Cannot read ip_salt_file. Give the path or URI of a file that holds the salt.") from None
