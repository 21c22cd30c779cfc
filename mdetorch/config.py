"""The base class of validated settings, and validation errors that name the setting."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from mdetorch.errors import UserError


def _require_power_of_two(value: int) -> int:
    if value < 1 or value.bit_count() != 1:
        raise ValueError("must be a power of two")
    return value


PowerOfTwo = Annotated[int, AfterValidator(_require_power_of_two)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class FrozenConfig(BaseModel):
    """Immutable settings, given as keyword arguments. Unknown keys and non-finite numbers are rejected."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return type(self)(**(dict(self) | changes))


def validate_config[T](config_type: type[T], values: Any, prefix: str = "") -> T:
    """Build `config_type` from plain `values`, or raise a `UserError` that names each invalid key under `prefix`."""
    try:
        return TypeAdapter(config_type).validate_python(values)
    except ValidationError as error:
        raise UserError(" ".join(_format_error(details, prefix) for details in error.errors())) from error


def _format_error(details: Any, prefix: str) -> str:
    key = ".".join(str(part) for part in (prefix, *details["loc"]) if part != "")
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"There is no setting {key}."
    if details["type"] == "missing":
        return f"The setting {key} is missing."
    requirement = details["msg"].removeprefix("Value error, ").replace("Input should", "must").rstrip(".")
    if isinstance(details["input"], dict):
        return f"{key}: {requirement}."
    return f"{key} is {details['input']!r}, but {requirement}."
