"""What a server says about a dataset or a buffer."""

from typing import Any


class Info(dict[str, Any]):
    """What a server says about a dataset or a buffer: a JSON object whose keys are also attributes.

    Both have `name`, `columns` (each with its `dtype` and the `shape` of one row), `discrete_action` and
    `action_size`. A dataset's also has `fingerprint`, `total_episodes`, `total_transitions` and `warnings`,
    and a buffer's has `size` and its settings. An unknown attribute raises `AttributeError`, which lists the
    known ones.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the info has no {name!r}; it has {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]
