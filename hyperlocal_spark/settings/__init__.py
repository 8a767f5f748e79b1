"""All settings, from a TOML file and `section.key=value` overrides. Nothing here imports Spark."""

import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.settings.evaluation import Evaluation
from hyperlocal_spark.settings.geography import Geography
from hyperlocal_spark.settings.logs import Consent, Logs
from hyperlocal_spark.settings.method import Graph, Inference, Robust
from hyperlocal_spark.settings.operations import Gate, Retention
from hyperlocal_spark.settings.runtime import Runtime
from hyperlocal_spark.settings.section import Section


class Settings(Section):
    logs: Logs = Field(default_factory=Logs)
    consent: Consent = Field(default_factory=Consent)
    graph: Graph = Field(default_factory=Graph)
    inference: Inference = Field(default_factory=Inference)
    robust: Robust = Field(default_factory=Robust)
    geography: Geography = Field(default_factory=Geography)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    gate: Gate = Field(default_factory=Gate)
    retention: Retention = Field(default_factory=Retention)
    runtime: Runtime = Field(default_factory=Runtime)
    spark: dict[str, str | int | float | bool] = Field(default_factory=dict)  # Spark properties, by full name.


def load_settings(config: str | Path | None = None, overrides: Iterable[str] = ()) -> Settings:
    """Reads `config`, then applies each `section.key=value`."""
    values = _read_toml(Path(config)) if config else {}
    for override in overrides:
        _apply(override, values)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(" ".join(map(_describe, error.errors()))) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}. Check --config.") from None
    except ValueError as error:
        raise InputError(f"The config {path} is not UTF-8 TOML: {error}. Correct it and run again.") from None


def _apply(override: str, values: dict[str, Any]) -> None:
    name, equals, text = override.partition("=")
    section, dot, key = name.strip().partition(".")
    if not (equals and dot):
        raise InputError(f"--set {name} is incomplete. Write it as section.key=value.")
    *tables, key = [section, name.strip()] if section == "spark" else [section, *key.split(".")]
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {name} reaches into {table}, which is not a table. Set {table} whole.")
    try:
        values[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        values[key] = text  # Bare words need no quotes on a command line.


def _describe(error: ErrorDetails) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"Setting {name}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
    known = _keys_beside(error["loc"])
    likely = get_close_matches(str(error["loc"][-1]).lower(), known, n=1)
    return f"Unknown setting {name}. " + (f"Did you mean {likely[0]}?" if likely else f"Use {', '.join(known)}.")


def _keys_beside(location: tuple[int | str, ...]) -> list[str]:
    section: type[BaseModel] = Settings
    for name in location[:-1]:
        if isinstance(name, str) and (field := section.model_fields.get(name)):
            kinds = (field.annotation, *get_args(field.annotation))
            section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), section)
    return list(section.model_fields)
