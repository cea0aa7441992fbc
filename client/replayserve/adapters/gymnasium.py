"""Gymnasium 1.x: a wrapper that stores an environment's transitions in a replay buffer."""

import warnings
from typing import Any, Literal, get_args

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from .._arrays.nesting import nest
from .._arrays.steps import as_array
from ..buffer import Buffer
from ..errors import InvalidRequest
from ..frame import Array
from ..info import BufferWarning
from ._spaces import Rows, SpaceLayout
from ._writing import StepWriter, fitted

Autoreset = Literal["next_step", "same_step", "disabled"]

_MODES: dict[str, Autoreset] = {"NextStep": "next_step", "SameStep": "same_step", "Disabled": "disabled"}
_SUSPECT_ENDS = 8


class Record:
    """Wraps a single or a vector environment, and stores each of its transitions in `buffer`.

    The result is a `gymnasium.Wrapper` or a `VectorWrapper`, and returns just what `env` does. Steps are sent
    in the background, and are stored for certain once `flush` or `close` has returned.

    Args:
        env: The environment. Wrappers inside `Record` shape what is stored, and those around it do not.
        buffer: It needs a stream for each environment, and may have the setting `autoreset` or not.
        stream: The first of the consecutive streams to write. Needed if the buffer has streams for others.
        autoreset: How `env` resets, if its metadata does not say so.
        **options: `batch_size`, `flush_seconds` and `timeout`, as for `Buffer.writer`.

    Raises:
        InvalidRequest: The streams do not suit `env`, or its spaces are not made of arrays.
    """

    env: Any

    def __new__(cls, env: Any, *_: Any, **__: Any) -> "Record":
        if not isinstance(env, gymnasium.Env | VectorEnv):
            raise InvalidRequest(
                f"Record takes a gymnasium.Env or a gymnasium.vector.VectorEnv, not {type(env).__name__}"
            )
        return object.__new__(_RecordVector if isinstance(env, VectorEnv) else _RecordSingle)

    def __init__(
        self,
        env: gymnasium.Env | VectorEnv,
        buffer: Buffer,
        *,
        stream: int | None = None,
        autoreset: Autoreset | None = None,
        **options: Any,
    ):
        if autoreset not in (None, *get_args(Autoreset)):
            raise InvalidRequest(f"autoreset is {autoreset!r}; it must be one of {get_args(Autoreset)}")
        self._mode = autoreset or _mode_of(env)
        if isinstance(env, VectorEnv):
            count, spaces = env.num_envs, (env.single_observation_space, env.single_action_space)
        else:
            count, spaces = 1, (env.observation_space, env.action_space)
        self._is_vector = isinstance(env, VectorEnv)
        self._observations = SpaceLayout("observations", spaces[0], takes_text=True)
        self._actions = SpaceLayout("actions", spaces[1], takes_text=False)
        self._tuples = [f"{n}observations{path}" for path in self._observations.tuples for n in ("", "next_")]
        self._columns = StepWriter(buffer).columns  # those of earlier data, which the steps are fitted to
        for path in self._observations.texts:  # the server fills these from the observations
            self._columns.pop(path[1:], None)
            self._columns.pop("extras" + path, None)
        self._streams = _streams_of(buffer, stream, count)
        self._writer = buffer.writer(reset_rows=False, **options)

        self._current: Rows | None = None  # the observations that the next actions answer
        # One flag for each environment:
        self._was_reset = np.zeros(count, bool)  # by hand, since its last step
        self._will_reset = np.zeros(count, bool)  # its next step does nothing else
        self._may_reset = np.zeros(count, bool)
        self._suspect_ends: int | None = 0  # None once the matter is settled
        # This comes last, since a vector wrapper that is dropped closes its environment.
        super().__init__(env)  # type: ignore[call-arg]

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Reset the environments, or those of `options["reset_mask"]`. That truncates their episodes."""
        mask = (options or {}).get("reset_mask") if self._is_vector else None  # Gymnasium pops it
        observations, infos = self.env.reset(seed=seed, options=options)
        chosen = np.ones_like(self._was_reset) if mask is None else as_array("reset_mask", mask) != 0
        self._current = self._observations.rows(observations, is_batch=self._is_vector)
        if _forgets_resets(self.env):
            self._may_reset |= self._will_reset & chosen
        self._was_reset |= chosen
        self._will_reset &= ~chosen
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Step the environments, and store the transitions. It raises what `Writer.add` does."""
        if self._current is None:
            raise gymnasium.error.ResetNeeded("call reset() on Record before step(), so that it has a start")
        taken = self._actions.rows(actions, is_batch=self._is_vector)  # before the environment can clip them
        result = self.env.step(actions)
        observations, rewards, terminated, truncated, infos = result
        count = len(self._streams)
        rewards = as_array("rewards", rewards).reshape(count, -1)
        terminals, timeouts = (
            as_array("a flag", each).reshape(count) != 0 for each in (terminated, truncated)
        )
        ends = terminals | timeouts

        before, self._current = self._current, self._observations.rows(observations, is_batch=self._is_vector)
        is_step = ~(self._will_reset | (self._may_reset & ~ends & ~rewards.any(axis=1)))
        starts = self._was_reset
        self._was_reset, self._may_reset = starts & ~is_step, np.zeros(count, bool)
        self._will_reset = ends & (self._mode == "next_step")
        after = self._current
        if self._mode == "same_step" and ends.any():
            after = self._with_finals(after, ends, infos)

        arrays = {"rewards": rewards, "terminals": terminals, "timeouts": timeouts}
        arrays |= {"starts": starts, "streams": self._streams}
        for root, rows in (("observations", before), ("actions", taken), ("next_observations", after)):
            arrays |= {root + path: values for path, values in rows.items()}
        self._store(arrays, is_step)
        return result

    def flush(self) -> None:
        """Wait until the server has stored every transition so far, or raise why it has not."""
        self._writer.flush()

    def close(self, **options: Any) -> None:
        """Flush, and close the environment. Episodes that have not ended stay unfinished."""
        try:
            self._writer.close()
        finally:
            self.env.close(**options)

    def __enter__(self) -> "Record":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _store(self, arrays: Rows, is_step: Array) -> None:
        if arrays["rewards"].shape[1] > 1:
            self._columns.pop("reward_parts", None)  # the server fills it from the rewards
        if not is_step.all():
            arrays = {name: rows[is_step] for name, rows in arrays.items()}
        if count := len(arrays["rewards"]):
            self._writer.add(**nest(fitted(arrays, self._columns, count), self._tuples))

    def _with_finals(self, observations: Rows, ends: Array, infos: Any) -> Rows:
        """In same-step mode `observations` are from after the reset, and the true ones are in the infos."""
        after = {path: rows.copy() for path, rows in observations.items()}
        for index in ends.nonzero()[0].tolist():
            final = self._observations.rows(self._final_observation(infos, index), is_batch=False)
            for path, rows in after.items():
                if final[path].shape[1:] != rows.shape[1:]:
                    raise InvalidRequest(
                        f"observations{path} has shape {list(rows.shape[1:])}, but in infos['final_obs'] "
                        f"{list(final[path].shape[1:])}; a wrapper has changed only one of them"
                    )
                rows[index] = final[path][0]
            self._watch(all(np.array_equal(after[path][index], observations[path][index]) for path in after))
        return after

    def _final_observation(self, infos: Any, index: int) -> Any:
        if isinstance(infos, list):  # from the wrapper DictInfoToList
            final = infos[index].get("final_obs")
        else:
            final = infos.get("final_obs")
            if self._is_vector and final is not None:
                final = final[index]
        if final is None:
            raise InvalidRequest(
                "an episode ended in same-step mode, but its final observation is not in infos['final_obs']; "
                "if the environment resets in another way, name that in Record(..., autoreset=)"
            )
        return final

    def _watch(self, is_suspect: bool) -> None:
        """Gymnasium does not copy a final observation, so a reset that reuses its array destroys it."""
        if self._suspect_ends is None:
            return
        self._suspect_ends = self._suspect_ends + 1 if is_suspect else None
        if self._suspect_ends == _SUSPECT_ENDS:
            warnings.warn(
                f"each of {_SUSPECT_ENDS} final observations equals the next episode's first one. If the "
                "environments reuse their arrays, same-step mode loses the true ones; use another mode.",
                BufferWarning,
                stacklevel=4,
            )


class _RecordSingle(Record, gymnasium.Wrapper):
    pass


class _RecordVector(Record, VectorWrapper):
    pass


def _mode_of(env: Any) -> Autoreset:
    if not isinstance(env, VectorEnv):
        while isinstance(env, gymnasium.Wrapper) and not isinstance(env, gymnasium.wrappers.Autoreset):
            env = env.env
        return "next_step" if isinstance(env, gymnasium.Wrapper) else "disabled"
    mode = env.metadata.get("autoreset_mode", "NextStep")  # Gymnasium 1.0 has no other
    if env.metadata is env.unwrapped.metadata:
        # Gymnasium 1.1 writes the mode into metadata that all environments of a class share.
        mode = getattr(env.unwrapped, "autoreset_mode", mode)
    if (known := _MODES.get(getattr(mode, "value", mode))) is None:
        raise InvalidRequest(f"the autoreset mode {mode!r} is unknown; name one in Record(..., autoreset=)")
    return known


def _forgets_resets(env: Any) -> bool:
    """Without shared memory, a worker may spend its step on a reset that was made by hand already."""
    return isinstance(env.unwrapped, AsyncVectorEnv) and not env.unwrapped.shared_memory


def _streams_of(buffer: Buffer, first: int | None, count: int) -> Array:
    n_streams = buffer.info.n_streams
    if first is None and n_streams > count:
        raise InvalidRequest(
            f"buffer {buffer.name!r} has {n_streams} streams, and this Record writes {count}; give the first "
            "of them as stream=, so that each actor has its own"
        )
    first = first or 0
    if first < 0 or first + count > n_streams:
        raise InvalidRequest(
            f"each environment needs a stream of its own, which are {first} to {first + count - 1}, and "
            f"buffer {buffer.name!r} has 0 to {n_streams - 1}; make it with enough n_streams"
        )
    return np.arange(first, first + count)
