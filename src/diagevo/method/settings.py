"""The base of every recipe section, and the value types that sections share."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
TopP = Annotated[float, Field(gt=0, le=1)]
Cosine = Annotated[float, Field(ge=-1, le=1)]
Text = Annotated[str, Field(min_length=1)]
AS_LIST = BeforeValidator(lambda v: [] if v is None else [v] if isinstance(v, str) else v)
Several = Annotated[list[Text], AS_LIST]

# What double-quoted YAML makes of \boxed, \frac, \alpha, \vec, \end, \right, \times and \text.
_EATEN_BACKSLASH = re.compile(r"[\x00\x07\x08\x0b\x0c\x1b]|\r(?!\n)|\t(?:imes|ext)")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _kept_its_backslashes(cls, value: object) -> object:
        if isinstance(value, str) and _EATEN_BACKSLASH.search(value):
            raise ValueError("holds a control character. Put text with LaTeX backslashes in single quotes, not double")
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise ValueError("is not valid Unicode text")
        return value
