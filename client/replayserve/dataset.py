"""A handle on a dataset, pinned to one fingerprint and one view."""

import json
import math
import operator
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _recipes, frame
from ._arrays.columns import image_shapes
from ._arrays.nesting import in_branch, nest
from ._arrays.steps import steps_frame
from ._http.downloads import download
from ._http.replies import Reply
from ._http.requests import once, route, to_json
from ._http.transport import WHOLE_DATASET_SECONDS, Transport
from ._http.uploads import upload_body
from ._sampler import Sampler
from .episode import Episode
from .errors import InvalidRequest, TooLarge
from .info import Info
from .options import PathLike
from .transition import FIELDS, Transition

_PAGE_BYTES = 32 << 20
_PAGE_STEPS = 1 << 20
_PAGE_EPISODES = 1000


class Dataset(Sampler):
    _default_prefetch = None

    def __init__(
        self, transport: Transport, info: Mapping[str, Any], recipe: Mapping[str, Any] | None = None
    ):
        self._transport, self.name = transport, info["name"]
        self._route = route("datasets", self.name)
        self._move(info, recipe or {})

    @property
    def fingerprint(self) -> str:
        return self.info["fingerprint"]

    def view(self, **recipe: Any) -> "Dataset":
        """A handle that applies `recipe` to what this one shows. Nothing is copied."""
        recipe = {key: value for key, value in json.loads(to_json(recipe)).items() if value is not None}
        recipe = _recipes.combined(self.recipe, recipe)
        return Dataset(self._transport, self._info_of(self._pin, recipe), recipe)

    def clip_reward(self, low: float | None = None, high: float | None = None) -> None:
        """From now on this handle has clipped rewards. The stored data stays as it is."""
        lowest, highest = -math.inf if low is None else low, math.inf if high is None else high
        if not lowest <= highest:
            raise InvalidRequest(f"low is {low} and high is {high}; give the lower bound first")
        recipe = _recipes.with_reward_clip(self.recipe, lowest, highest)
        self._move(self._info_of(self._pin, recipe), recipe)

    def compute_stats(self) -> dict[str, Any]:
        return self._transport.request_json(
            "GET", f"{self._route}/stats", query=self._selector(), patience=WHOLE_DATASET_SECONDS
        )

    @property
    def episodes(self) -> list[Episode]:
        return list(self)

    @property
    def observations(self) -> Any:
        return self._column("observations")

    @property
    def actions(self) -> frame.Array:
        return self._column("actions")

    @property
    def rewards(self) -> frame.Array:
        return self._column("rewards")

    @property
    def terminals(self) -> frame.Array:
        return self._column("terminals")

    def size(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return self.info["total_episodes"]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no episode {index}; {self.name} has {len(self)}")
        return Episode(self._frozen(), operator.index(index) % len(self))

    def __iter__(self) -> Iterator[Episode]:
        frozen = self._frozen()
        for offset in range(0, len(frozen), _PAGE_EPISODES):
            query = {**frozen._selector(), "offset": offset, "limit": _PAGE_EPISODES}
            for entry in self._transport.request_json("GET", f"{self._route}/episodes", query=query)[
                "episodes"
            ]:
                yield Episode(frozen, entry["index"], entry)

    def append(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminals: Any,
        timeouts: Any = None,
        next_observations: Any = None,
        extras: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        """Add episodes to the stored dataset, as `Client.create` takes them, and move this handle past
        them.
        """
        body = steps_frame(observations, actions, rewards, terminals, timeouts, next_observations, extras)
        self._append(body=body, content_type=frame.MEDIA_TYPE, query=options)

    def extend(self, other: "Dataset") -> None:
        """Append the episodes of another dataset or view, on this server or another."""
        if not isinstance(other, Dataset):
            raise InvalidRequest(
                f"extend takes a Dataset, not {type(other).__name__}; for a buffer, use to_dataset() first"
            )
        if other._transport.url == self._transport.url:
            self._append({"source": other.name, **other._selector()})
            return
        with (
            tempfile.TemporaryDirectory() as folder,
            upload_body(other.dump(Path(folder, other.name)), None) as body,
        ):
            self._append(body=body)

    def copy(self, name: str, *, overwrite: bool = False) -> "Dataset":
        """Store what this handle sees as a dataset of its own."""
        content = {"name": name, "overwrite": overwrite, **self._selector()}
        info = self._transport.request_json(
            "POST", f"{self._route}/copy", content, headers=once(), patience=WHOLE_DATASET_SECONDS
        )
        return Dataset(self._transport, info)

    def dump(
        self, path: PathLike, format: str = "d4rl", *, lossy: bool = False, progress: bool | None = None
    ) -> Path:
        """Write what this handle sees to a local file, or to a folder for Minari."""
        query = {**self._selector(), "format": format, "lossy": lossy}
        return download(self._transport, f"{self._route}/export", query, Path(path).expanduser(), progress)

    def __repr__(self) -> str:
        view = f", view={self.recipe!r:.200}" if self.recipe else ""
        return f"Dataset({self.name!r}, {len(self):,} episodes{view})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._transport, self.info, self.recipe)

    def _move(self, info: Mapping[str, Any], recipe: Mapping[str, Any]) -> None:
        self.info, self.recipe = Info(info), dict(recipe)
        self._pin: str = self.info.get("pin", self.fingerprint)  # an older server gives none
        self._images = image_shapes(self.info.columns)
        self._is_sharded = "shards" in self.info
        self._columns: dict[str, Any] = {}
        self._twin: Dataset | None = None
        self._is_twin = False

    def _narrowed(self, options: dict[str, Any]) -> "Dataset":
        fingerprint, recipe = options.pop("fingerprint", None), options.pop("view", None)
        handle = self
        if fingerprint not in (None, self.fingerprint, self._pin):
            handle = Dataset(self._transport, self._info_of(fingerprint, self.recipe), self.recipe)
        return handle.view(**recipe) if recipe else handle

    def _frozen(self) -> "Dataset":
        if self._is_twin:
            return self
        if self._twin is None:
            self._twin = Dataset(self._transport, self.info, self.recipe)
            self._twin._is_twin = True
        return self._twin

    def _without_subsample(self) -> "Dataset":
        recipe = _recipes.without_subsample(self.recipe)
        if recipe == self.recipe:
            return self._frozen()
        return Dataset(self._transport, self._info_of(self._pin, recipe), recipe)

    def _selector(self) -> dict[str, Any]:
        return {"fingerprint": self._pin, "view": self.recipe} if self.recipe else {"fingerprint": self._pin}

    def _described(self) -> Info:
        return self.info

    @property
    def _image_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return self._images

    def _info_of(self, fingerprint: str, recipe: Mapping[str, Any]) -> dict[str, Any]:
        query = {"fingerprint": fingerprint, "view": recipe or None}
        return self._transport.request_json(
            "GET", self._route, query=query, patience=WHOLE_DATASET_SECONDS if recipe else 0
        )

    def _post(self, action: str, options: dict[str, Any], extra: dict[str, Any]) -> Reply:
        body = to_json(options | self._selector()).encode()
        return self._transport.request(
            "POST", f"{self._route}/{action}", body=body, content_type="application/json", **extra
        )

    def _append(self, content: Any = None, **options: Any) -> None:
        path = f"{self._route}/episodes"
        info = self._transport.request_json(
            "POST", path, content, headers=once(), patience=WHOLE_DATASET_SECONDS, **options
        )
        self._move(self._info_of(info["fingerprint"], self.recipe) if self.recipe else info, self.recipe)

    def _neighbour(self, index: int, direction: int) -> Transition | None:
        if _recipes.without_subsample(self.recipe) != self.recipe:
            place = self.take([index], fields=["episode_ids", "timesteps"])
            first = Episode(self, int(place.episode_ids[0]))._fact("first_transition")
            return self._without_subsample()._neighbour(first + int(place.timesteps[0]), direction)
        if not 0 <= index + direction < self.info["total_transitions"]:
            return None
        pair = self.take([index, index + direction], fields=[*FIELDS, "indices", "episode_ids"])
        return (
            Transition.from_row(pair.as_dict(), 1, self)
            if pair.episode_ids[0] == pair.episode_ids[1]
            else None
        )

    def _column(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self._read_steps("/steps", name, "total_steps")[1][name]
        return self._columns[name]

    def _get_frame(self, path: str, **query: Any) -> frame.Frame:
        return self._transport.request_frame("GET", self._route + path, query=query | self._selector())

    def _read_steps(
        self, path: str, fields: str | None, length_key: str
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """A frame's meta and nested arrays, in as many pages as the server's limits need."""
        row_bytes = sum(
            math.prod(column["shape"]) * np.dtype(column["dtype"]).itemsize
            for name, column in self.info["columns"].items()
            if fields is None or any(in_branch(name, field) for field in fields.split(","))
        )
        size = min(max(1, _PAGE_BYTES // max(1, row_bytes)), _PAGE_STEPS)
        arrays: dict[str, frame.Array] = {}
        start = 0
        while True:
            try:
                page = self._get_frame(path, start=start, stop=start + size, fields=fields)
            except TooLarge:
                if size == 1:
                    raise
                size = max(1, size // 4)
                continue
            total = page.meta[length_key]
            for name, rows in page.arrays.items():
                if name.partition("/")[0] == "final_observation":
                    arrays[name] = rows.copy()
                    continue
                if name not in arrays:
                    arrays[name] = np.empty((total, *rows.shape[1:]), rows.dtype)
                arrays[name][start : start + size] = rows
            start += size
            if start >= total:
                return page.meta, nest(arrays, page.meta.get("tuples", ()))
