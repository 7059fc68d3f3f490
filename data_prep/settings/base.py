"""What all settings are built from."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from charter.data_prep.errors import suggest

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    shorthand: ClassVar[str | None] = None
    """The key that a bare string stands for."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if cls.shorthand and isinstance(given, str):
            return {cls.shorthand: given}
        if isinstance(given, dict) and (unknown := [str(key) for key in given if key not in cls.model_fields]):
            raise ValueError(" ".join(f"Unknown key '{key}'. {suggest(key, cls.model_fields)}" for key in unknown))
        return given


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Tags = Annotated[list[str], BeforeValidator(as_list)]
