from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Section(BaseModel):
    """A table of the TOML file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _listed(value: Any) -> Any:
    """Lets one name stand for a list of one, and a number for its digits."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(item) if type(item) is int else item for item in values]


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
