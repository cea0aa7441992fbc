"""What an export notes beside a format's own fields, which only replayserve reads back."""

from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from ...model import Header

NOTES = "replayserve"  # the name of the HDF5 attribute, or of the key in a JSON file


class Notes(BaseModel):
    """`Header` describes the fields."""

    discrete_action: bool
    action_size: PositiveInt | None = None
    action_parts: dict[str, tuple[NonNegativeInt, PositiveInt]] = {}
    attributes: dict[str, Any] = {}
    splits: dict[str, list[NonNegativeInt]] = {}

    @classmethod
    def of(cls, header: Header) -> "Notes":
        return cls.model_validate(header, from_attributes=True)
