"""Decides which of a dataset's attributes go into an export's metadata.json, and in what form."""

import json
from collections.abc import Callable
from typing import Any

from replayserve._arrays.minari import SOURCE_ID, is_id

from ...model import CHANGED_BY_VIEW, Header
from .._containers.notes import NOTES
from .._writing.losses import was_too_large
from .spaces import ROOTS

REFERENCE_SCORES = ("ref_min_score", "ref_max_score", "num_episodes_average_score")
# An export states these anew.
_OWN = ("dataset_id", "total_episodes", "total_steps", "dataset_size", "data_format", "jpeg_encoding")
_OWN_KEYS = {*_OWN, "minari_version", *ROOTS, NOTES}


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_env_spec(value: Any) -> bool:
    try:
        return {"id", "additional_wrappers"} <= json.loads(value).keys()
    except (ValueError, TypeError, AttributeError):
        return False


# Minari fails to list or load a dataset in which one of these has another form.
_FORMS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("algorithm_name", "description", "code_permalink", "docs_url"), _is_text),
    **dict.fromkeys(("author", "author_email", "requirements", "combined_datasets"), _is_texts),
    **dict.fromkeys(("env_spec", "eval_env_spec"), _is_env_spec),
    **dict.fromkeys(REFERENCE_SCORES, lambda value: isinstance(value, int | float)),
}


def source_id(header: Header) -> str | None:
    attributes = header.attributes
    return attributes["dataset_id"] if is_id(attributes.get("dataset_id")) else None


def has_stale_scores(header: Header) -> bool:
    """Whether a view has changed the rewards that the reference scores were measured in."""
    return "rewards" in header.changed_by_view and bool(header.attributes.keys() & REFERENCE_SCORES)


def carried(header: Header) -> tuple[dict[str, Any], list[str]]:
    """The metadata that the attributes give, and the keys of those that Minari could not use."""
    skipped = {*_OWN_KEYS, CHANGED_BY_VIEW, *(REFERENCE_SCORES if has_stale_scores(header) else ())}
    kept, unusable = {}, []
    for key, value in header.attributes.items():
        if key in skipped or (value is None and key in _FORMS):
            continue
        if _FORMS.get(key) is _is_texts and isinstance(value, str):  # as before release 0.5
            value = [value]
        if was_too_large(value) or not _FORMS.get(key, lambda _: True)(value):
            unusable.append(key)
        else:
            kept[key] = value
    former = source_id(header)
    unusable += ["dataset_id"] * ("dataset_id" in header.attributes and not former)
    return kept | ({SOURCE_ID: former} if former else {}), unusable
