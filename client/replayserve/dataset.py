"""A handle on a dataset, pinned to one fingerprint and one view."""

import math
import operator
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import Unpack

from . import _recipes, frame
from ._arrays.columns import image_shapes, parse_columns
from ._arrays.nesting import in_branch, nest
from ._arrays.steps import steps_frame
from ._arrays.texts import texts_of
from ._http.downloads import download
from ._http.replies import Reply
from ._http.requests import route, to_json
from ._http.transport import WHOLE_DATASET_SECONDS, Transport
from ._http.uploads import upload_body
from ._sampler import Sampler
from ._sources.base import BatchSource, Kind
from ._sources.places import dataset_source
from ._sources.replies import Endpoint
from ._storage.paths import check_destination
from .episode import Episode
from .errors import InvalidRequest, TooLarge
from .info import ExportedPath, ExportWarning, Info
from .options import PathLike, ReaderOptions, ViewOptions
from .transition import FIELDS, Transition

if TYPE_CHECKING:
    from ._storage.local_rows import LocalRows

_PAGE_BYTES = 32 << 20
_PAGE_STEPS = 1 << 20
_PAGE_EPISODES = 1000


class Dataset(Sampler):
    """A handle on a stored dataset, and a sequence of its episodes. `Client.dataset` returns one.

    It shows the data as it was when the handle was made, whatever others append. Its methods raise
    `FingerprintMismatch` once the dataset has been replaced, and `NotFound` once it has been deleted.

    Attributes:
        info: What the server says about the data that this handle shows.
        recipe: The keys of its view, which are empty for the whole dataset.
    """

    _default_prefetch = None

    def __init__(
        self,
        transport: Transport,
        info: Mapping[str, Any],
        recipe: Mapping[str, Any] | None = None,
        *,
        is_frozen: bool = False,
    ):
        self._transport, self.name = transport, info["name"]
        self._route = route("datasets", self.name)
        # By fingerprint. Views share this, so that a short-lived one finds its columns at hand.
        self._rows: dict[str, LocalRows] = {}
        self._move(info, recipe or {})
        self._is_frozen: bool = is_frozen

    @property
    def fingerprint(self) -> str:
        """A hash of the stored steps that this handle is pinned to."""
        return self.info["fingerprint"]

    def view(self, **recipe: Unpack[ViewOptions]) -> "Dataset":
        """A handle that filters and transforms what this one shows. Nothing is copied.

        Args:
            **recipe: Keys that choose episodes (`unfinished`, `where`, `episodes`, `exclude`, `ending`,
                `min_return`, `max_return`, `top_fraction`, `split`) or transitions (`subsample`), and keys
                that change values (`rewards_from`, `reward_clip`, `reward_normalize`, `reward_scale`,
                `reward_shift`, `observation_normalize`, `action_normalize`, `normalize`, `action_clip`).
                `replayserve.options.ViewOptions` describes each.

        Raises:
            InvalidRequest: A key is unknown or wrong, or the view would be empty.
        """
        return self._with(_recipes.combined(self.recipe, _recipes.given_keys(recipe)))

    def without_subsample(self) -> "Dataset":
        """A handle on the same episodes with all of their transitions, even if this view has a subsample."""
        recipe = _recipes.without_subsample(self.recipe)
        return self._frozen() if recipe == self.recipe else self._with(recipe)

    def clip_reward(self, low: float | None = None, high: float | None = None) -> None:
        """Make this handle show clipped rewards. The stored data and running iterators stay as they are.

        Raises `InvalidRequest` if `low` is above `high`.
        """
        lowest, highest = -math.inf if low is None else low, math.inf if high is None else high
        if not lowest <= highest:
            raise InvalidRequest(f"low is {low} and high is {high}; give the lower bound first")
        recipe = _recipes.with_reward_clip(self.recipe, lowest, highest)
        self._move(self._info_of(recipe), recipe)

    def compute_stats(self, columns: Sequence[str] | None = None) -> dict[str, Any]:
        """Statistics of `return`, `length`, `reward`, `action` and `observation`, under those keys.

        Each has `mean`, `std`, `min`, `max`, `q01` and `q99`, as numbers or as lists in the shape of one row;
        images have one number for each channel. All but `observation` also have a `histogram`. The key
        `columns` has the other columns by name, and gives the commonest `values` of text with their `counts`.

        Args:
            columns: Read only these columns or branches. `return` and `length` are always given.

        Raises:
            InvalidRequest: A column is unknown.
        """
        names = columns if columns is None or isinstance(columns, str) else ",".join(columns)
        return self._transport.request_json(
            "GET",
            f"{self._route}/stats",
            query=_pin(self) | {"columns": names},
            extra_seconds=WHOLE_DATASET_SECONDS,
        )

    @property
    def episodes(self) -> list[Episode]:
        """Every episode. Their steps are fetched only when they are read."""
        return list(self)

    @property
    def observations(self) -> Any:
        """`(steps, ...)` through all episodes, nested if they are. Downloaded on first use, then kept."""
        return self._column("observations")

    @property
    def actions(self) -> frame.Array:
        """`(steps, A)` through all episodes. Downloaded on first use, then kept."""
        return self._column("actions")

    @property
    def rewards(self) -> frame.Array:
        """`(steps,)` through all episodes. Downloaded on first use, then kept."""
        return self._column("rewards")

    @property
    def terminals(self) -> frame.Array:
        """bool `(steps,)` through all episodes. Downloaded on first use, then kept."""
        return self._column("terminals")

    def size(self) -> int:
        """The number of episodes, as `len` gives it."""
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
        frozen, path = self._frozen(), f"{self._route}/episodes"
        for offset in range(0, len(frozen), _PAGE_EPISODES):
            query = {**_pin(frozen), "offset": offset, "limit": _PAGE_EPISODES}
            for entry in self._transport.request_json("GET", path, query=query)["episodes"]:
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
        **options: Unpack[ReaderOptions],
    ) -> None:
        """Add episodes to the stored dataset, and make this handle show them too.

        The arrays are those of `Client.create`, each with a row for each step.

        Raises:
            InvalidRequest: The arrays differ in length, or do not have the dataset's columns.
            ReadOnly: The dataset is served from a file, or the server is read-only.
        """
        body = steps_frame(observations, actions, rewards, terminals, timeouts, next_observations, extras)
        self._append(body=body, content_type=frame.MEDIA_TYPE, query=options)

    def extend(self, other: "Dataset") -> None:
        """Append the episodes of another dataset or view, on any server. It raises what `append` does."""
        if not isinstance(other, Dataset):
            raise InvalidRequest(
                f"extend takes a Dataset, not {type(other).__name__}; for a buffer, use to_dataset() first"
            )
        if other.url == self.url:
            self._append({"source": other.name, **_pin(other)})
            return
        with (
            tempfile.TemporaryDirectory() as folder,
            upload_body(other.dump(Path(folder, other.name)), None) as body,
        ):
            # The file's frames are decoded, and this keeps them from being compressed with loss again.
            self._append(body=body, query={"image_storage": "source" if self._codecs else None})

    def copy(self, name: str, *, overwrite: bool = False) -> "Dataset":
        """Store what this handle shows as a dataset of its own, and return a handle on that.

        Raises:
            AlreadyExists: The name is taken, and `overwrite` was not given.
            ReadOnly: The server is read-only.
        """
        content = {"name": name, "overwrite": overwrite, **_pin(self)}
        return Dataset(self._transport, self._transport.store_dataset("POST", f"{self._route}/copy", content))

    def dump(
        self, path: PathLike, format: str = "d4rl", *, lossy: bool = False, progress: bool | None = None
    ) -> ExportedPath:
        """Write what this handle shows to a local file, or to a folder for Minari, and return its path.

        Whatever the format could not hold is named in an `ExportWarning`, and in the path's `warnings`. By
        default, progress is shown only on a terminal.

        Raises:
            InvalidRequest: The format is unknown, or it cannot hold everything and `lossy` was not given.
            Error: The path cannot be written.
        """
        check_destination(Path(path))
        query = {**_pin(self), "format": format, "lossy": lossy}
        written = download(self._transport, f"{self._route}/export", query, Path(path).expanduser(), progress)
        for warning in written.warnings:
            warnings.warn(warning["message"], ExportWarning, stacklevel=2)
        return written

    def read_steps(
        self, fields: Sequence[str] | None = None, *, episode: int | None = None, limit: int | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Columns in their stored dtypes, fetched in as many requests as the server's limits need.

        Args:
            fields: Columns or branches of columns; by default all. An episode also has `final_observation`,
                `last_action` and `final_extras`, which are single rows. The first two are left out if the
                data does not have them, and the last two unless they are named.
            episode: The episode to read. By default, all episodes are read one after another.
            limit: Read only the first so many steps.

        Returns:
            Facts, such as an episode's `length` and `return`, and the nested columns, each `(steps, ...)`.

        Raises:
            InvalidRequest: A field is unknown.
            NotFound: There is no such episode.
        """
        path, key = ("/steps", "total_steps") if episode is None else (f"/episodes/{episode}", "length")
        row_bytes = sum(
            column.row_bytes
            for name, column in parse_columns(self.info.columns).items()
            if fields is None or any(in_branch(name, field) for field in fields)
        )
        size, last = (
            min(max(1, _PAGE_BYTES // max(1, row_bytes)), _PAGE_STEPS),
            2**62 if limit is None else limit,
        )
        arrays: dict[str, frame.Array] = {}
        start = 0
        while True:
            stop = min(start + size, last)
            try:
                page = self._get_frame(path, start=start, stop=stop, **_naming(fields or ()))
            except TooLarge:
                if size == 1:
                    raise
                size = max(1, size // 4)
                continue
            total = min(page.meta[key], last)
            for name, rows in (page.arrays | texts_of(page.meta, page.arrays)).items():
                if name.partition("/")[0] in ("final_observation", "last_action", "final_extras"):
                    arrays[name] = rows.copy()
                    continue
                if name not in arrays:
                    arrays[name] = np.empty((total, *rows.shape[1:]), rows.dtype)
                arrays[name][start:stop] = rows
            if (start := stop) >= total:
                arrays |= {name: arrays[name].astype(str) for name in page.meta.pop("texts", ())}
                return page.meta, nest(arrays, page.meta.get("tuples", ()))

    def batch_source(self, kind: Kind, options: Mapping[str, Any], device: Any = None) -> BatchSource:
        options, handle, pin = dict(options), self._frozen(), _pin(self)
        if (fingerprint := options.pop("fingerprint", None)) not in (
            None,
            self.fingerprint,
            pin["fingerprint"],
        ):
            handle = self._with(self.recipe, fingerprint)
        if recipe := options.pop("view", None):
            handle = handle.view(**recipe)
        if handle is not self:
            return handle.batch_source(kind, options, device)
        endpoint = Endpoint(
            self,
            self._transport,
            self._post,
            lambda: self._images,
            pin,
            "shards" in self.info,
            codecs=self._codecs,
        )
        return dataset_source(endpoint, self._local_rows, kind, options, device)

    def neighbour(self, index: int, direction: int) -> Transition | None:
        if _recipes.without_subsample(self.recipe) != self.recipe:
            place = self.take([index], fields=["episode_ids", "timesteps"])
            facts, _ = self.read_steps(["rewards"], episode=int(place.episode_ids[0]), limit=0)
            index = facts["first_transition"] + int(place.timesteps[0]) - facts.get("first_timestep", 0)
            return self.without_subsample().neighbour(index, direction)
        if not 0 <= index + direction < self.info["total_transitions"]:
            return None
        pair = self.take([index, index + direction], fields=[*FIELDS, "indices", "episode_ids"])
        is_same_episode = pair.episode_ids[0] == pair.episode_ids[1]
        return Transition.from_row(pair.as_dict(), 1, self) if is_same_episode else None

    def __repr__(self) -> str:
        view = f", view={self.recipe!r:.200}" if self.recipe else ""
        return f"Dataset({self.name!r}, {len(self):,} episodes{view})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._transport, self.info, self.recipe)

    def _move(self, info: Mapping[str, Any], recipe: Mapping[str, Any]) -> None:
        self.info, self.recipe = Info(info), dict(recipe)
        self._images = image_shapes(self.info.columns)
        self._codecs = {name: each["codec"] for name, each in self.info.columns.items() if "codec" in each}
        self._columns: dict[str, Any] = {}
        self._frozen_copy: Dataset | None = None
        self._is_frozen = False

    def _frozen(self) -> "Dataset":
        """This handle as it is now, for iterators, episodes and transitions, which do not move with it."""
        if self._frozen_copy is None and not self._is_frozen:
            self._frozen_copy = self._relative(self.info, self.recipe, is_frozen=True)
        return self if self._frozen_copy is None else self._frozen_copy

    def _with(self, recipe: Mapping[str, Any], fingerprint: str | None = None) -> "Dataset":
        return self._relative(self._info_of(recipe, fingerprint), recipe, is_frozen=False)

    def _relative(self, info: Mapping[str, Any], recipe: Mapping[str, Any], *, is_frozen: bool) -> "Dataset":
        handle = Dataset(self._transport, info, recipe, is_frozen=is_frozen)
        handle._rows = self._rows
        return handle

    def _local_rows(self) -> "LocalRows":
        if self.fingerprint not in self._rows:
            from ._storage.local_rows import local_rows

            self._rows[self.fingerprint] = local_rows(self._transport, self.name, self.fingerprint)
        return self._rows[self.fingerprint]

    def _described(self) -> Info:
        return self.info

    def _info_of(self, recipe: Mapping[str, Any], fingerprint: str | None = None) -> dict[str, Any]:
        query = {"fingerprint": fingerprint or _pin(self)["fingerprint"], "view": recipe or None}
        extra_seconds = WHOLE_DATASET_SECONDS if recipe else 0
        return self._transport.request_json("GET", self._route, query=query, extra_seconds=extra_seconds)

    def _post(self, kind: Kind, options: dict[str, Any], extra: dict[str, Any]) -> Reply:
        path, body = f"{self._route}/{kind}", to_json(options).encode()
        return self._transport.request("POST", path, body=body, content_type="application/json", **extra)

    def _append(self, content: Any = None, **options: Any) -> None:
        info = self._transport.store_dataset("POST", f"{self._route}/episodes", content, **options)
        self._move(self._info_of(self.recipe, info["fingerprint"]) if self.recipe else info, self.recipe)
        self._rows = {}

    def _column(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self.read_steps([name])[1][name]
        return self._columns[name]

    def _get_frame(self, path: str, **query: Any) -> frame.Frame:
        return self._transport.request_frame("GET", self._route + path, query=query | _pin(self))


def _naming(fields: Sequence[str]) -> dict[str, Any]:
    """The option that asks for `fields`. Older servers lack `field_list`, so it is used only if need be."""
    if any("," in name or name != name.strip() for name in fields):
        return {"field_list": list(fields)}
    return {"fields": ",".join(fields) or None}


def _pin(dataset: Dataset) -> dict[str, Any]:
    """The options of a request that say which content is meant."""
    pin = {"fingerprint": dataset.info.get("pin", dataset.fingerprint)}  # an older server gives no pin
    return pin | {"view": dataset.recipe} if dataset.recipe else pin
