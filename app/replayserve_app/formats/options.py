"""The public reader options, which add the names of the registered formats to `BaseOptions`."""

from typing import Any

from pydantic import Field, field_validator

from ._reading.base_options import BaseOptions
from .registry import FORMATS


def _list_formats(schema: dict[str, Any]) -> None:
    schema["anyOf"][0]["enum"] = sorted(FORMATS)


class ReaderOptions(BaseOptions):
    """How to read a dataset. Whatever is left out follows the file."""

    format: str | None = Field(
        default=None,
        description="The file's format. By default it is told from the content.",
        json_schema_extra=_list_formats,
    )

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None and name not in FORMATS:
            raise ValueError(f"unknown format {name!r}; choose from {', '.join(sorted(FORMATS))}")
        return name
