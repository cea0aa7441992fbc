"""Batches from several iterators, joined row by row."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .._arrays.nesting import first_leaf, flatten
from .._arrays.texts import is_text
from ..batch import MiniBatch, merge
from ..errors import InvalidRequest
from ..frame import Array

# Where only some sources have one of these, 1 is its value for the others.
_ONE_BY_DEFAULT = ("weights", "intervals")


def mix(*sources: Iterable[MiniBatch]) -> "Mix":
    """Join one batch of every source into each batch, so that their batch sizes set the ratio.

    Rows are spread evenly: any run of consecutive rows keeps that ratio as nearly as whole rows can. The
    field `sources`, int64 `(B,)`, numbers each row's source. A field that some sources lack is left out,
    except for `weights` and `intervals`, which are 1 for those sources.

    Raises:
        InvalidRequest: No source is given or, from `next`, their batches differ in kind or in a field's
            shape.
    """
    if not sources:
        raise InvalidRequest("mix needs at least one iterator of batches")
    return Mix(sources)


class Mix:
    """The iterator that `mix` returns. It ends when any of its sources does."""

    def __init__(self, sources: Iterable[Iterable[MiniBatch]]):
        self._sources: list[Any] = [iter(source) for source in sources]
        # Kept when a later source fails, so that a retry skips nothing.
        self._taken: list[MiniBatch] = []

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        while len(self._taken) < len(self._sources):
            self._taken.append(next(self._sources[len(self._taken)]))
        batches, self._taken = self._taken, []
        if len({type(batch) for batch in batches}) > 1 or not isinstance(batches[0], MiniBatch):
            raise InvalidRequest(
                f"mix joins batches of one kind; it was given {[type(batch).__name__ for batch in batches]}"
            )
        parts = [batch.as_dict() for batch in batches]
        for number, (batch, part) in enumerate(zip(batches, parts, strict=True)):
            for name in _ONE_BY_DEFAULT:
                if name not in part and any(name in other for other in parts):
                    part[name] = _like(part, np.ones((len(batch), 1), np.float32))
            part["sources"] = _like(part, np.full(len(batch), number, np.int64))
        return batches[0].from_fields(merge(parts, _even_order(tuple(map(len, batches)))))

    def state_dict(self) -> dict[str, Any]:
        """The state of each source, as plain JSON values."""
        states = [source.state_dict() for source in self._sources]
        for state in states[: len(self._taken)]:
            state["step"] -= 1
        return {"sources": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore every source or none. Raises as `BatchIterator.load_state_dict` does."""
        if len(state.get("sources", ())) != len(self._sources):
            raise InvalidRequest(f"the state is not from a mix of {len(self._sources)} sources")
        before = self.state_dict()["sources"]
        self._taken = []
        try:
            for source, saved in zip(self._sources, state["sources"], strict=True):
                source.load_state_dict(saved)
        except Exception:
            for source, saved in zip(self._sources, before, strict=True):
                source.load_state_dict(saved)
            raise

    def close(self) -> None:
        """Close every source."""
        for source in self._sources:
            if hasattr(source, "close"):
                source.close()

    def __enter__(self) -> "Mix":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _like(fields: dict[str, Any], array: Array) -> Any:
    """`array` in the form of the other fields. Text is a NumPy array even among tensors."""
    leaf = first_leaf(fields)
    if isinstance(leaf, np.ndarray) and is_text(leaf):
        leaves: dict[str, Any] = {}
        flatten("", fields, leaves, [])
        leaf = next((each for each in leaves.values() if not isinstance(each, np.ndarray)), leaf)
    if isinstance(leaf, np.ndarray):
        return array
    from .._arrays.tensors import from_numpy

    return from_numpy(array).to(leaf.device)


@lru_cache(16)
def _even_order(sizes: tuple[int, ...]) -> Array:
    """Row j of a source of n rows goes (j + 1/2) / n of the way through the batch."""
    return np.concatenate([(np.arange(size) + 0.5) / size for size in sizes]).argsort(kind="stable")
