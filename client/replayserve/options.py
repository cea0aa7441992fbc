"""The keyword options of the SDK, as types that an editor completes and mypy checks.

The server checks all values but `gather`, and raises `InvalidRequest` for a bad or an unknown one.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, TypedDict

PathLike = str | os.PathLike[str]
Order = Literal["uniform", "shuffled", "sequential"]
Padding = Literal["zero", "edge"]
RewardTiming = Literal["action", "arrival"]
ReturnUntil = Literal["end", "terminal"]
GatherPlace = Literal["auto", "server", "trainer", "device"]
Bounds = Sequence[float | None]  # low and high; None leaves that side open
# `{"shift": ..., "scale": ...}`, or such dicts nested like the observations, as in `info.normalization`.
Numbers = Mapping[str, Any] | list[Any] | tuple[Any, ...]
Method = Literal["standard", "min_max", "quantile"]
Value = str | bool | int | float


class Split(TypedDict, total=False):
    """One part of a random split of the episodes. `part` is required; the others default to 0.9 and 0."""

    part: Literal["train", "test"]
    train_fraction: float
    seed: int


class Subsample(TypedDict, total=False):
    """A share of the transitions. `fraction` is required. Without `shuffle`, the first ones are kept."""

    fraction: float
    shuffle: bool
    seed: int


class Goal(TypedDict, total=False):
    """Chooses a step `g` for step `t` of an episode whose last transition is `L`.

    Give either `ahead`, or some of the five shares, which must add up to 1.

    Attributes:
        current: The share of goals at `t`.
        final: The share of goals at `L`.
        episode: The share that is uniform on `0..L`.
        future: The share that is uniform on `min(t + min_offset, L)..L`.
        random: The share that is uniform on all transitions.
        min_offset: How near a future goal may be; 1 by default.
        discount: Makes future goals geometric: each goes one step further with this probability, up to `L`.
        ahead: The goal is at `min(t + ahead, L)`.
        toward: With `ahead`, go no further than this other goal, if that is `t` or later in the episode.
        source: The field, column or branch that is read at `g`; "observations" by default.
    """

    current: float
    final: float
    episode: float
    future: float
    random: float
    min_offset: int
    discount: float | None
    ahead: int | None
    toward: str | None
    source: str


class ViewOptions(TypedDict, total=False):
    """The keys of a view's recipe, which are applied in this order.

    Attributes:
        parent: Another recipe, to whose result these keys apply.
        rewards_from: Take rewards from this column, or from `[column, i]`, which is number `i` of each row.
        unfinished: False drops the episodes that end in neither a terminal nor a time limit.
        where: Keep the episodes in which each of these columns has this value, or one of these, at some step.
        episodes: Keep the episodes with these numbers.
        exclude: Leave out the episodes with these numbers.
        ending: Keep the episodes that end in a terminal, at a time limit, or in neither.
        min_return: Keep episodes whose return is at least this.
        max_return: Keep episodes whose return is at most this.
        top_fraction: Keep this share of the episodes, those with the highest returns.
        split: Keep one part of a random split, or a split that the file names.
        subsample: Keep a share of the transitions. Such a view has no windows.
        reward_clip: Clip rewards to `[low, high]`.
        reward_normalize: Normalise rewards by this method, or by given numbers.
        reward_scale: Multiply rewards by this.
        reward_shift: Then add this to them.
        observation_normalize: Normalise floating-point observations by this method, or by given numbers.
        action_normalize: Scale continuous actions to -1..1, or by given numbers.
        normalize: A method, or numbers, for each of these floating-point columns or branches. "min_max" takes
            the extremes to -1 and 1, and "quantile" the 1% and 99% quantiles.
        action_clip: Then clip actions to `[low, high]`.
        eps: What "standard" adds to the standard deviation; 1e-3 by default.
    """

    parent: Mapping[str, Any] | None
    rewards_from: str | Sequence[str | int] | None
    unfinished: bool | None
    where: Mapping[str, Value | Iterable[Value]] | None
    episodes: Iterable[int] | None
    exclude: Iterable[int] | None
    ending: Literal["terminated", "truncated", "unfinished"] | None
    min_return: float | None
    max_return: float | None
    top_fraction: float | None
    split: Split | str | None
    subsample: Subsample | None
    reward_clip: Bounds | None
    reward_normalize: Literal["min_max", "standard", "return_range"] | Numbers | None
    reward_scale: float | None
    reward_shift: float | None
    observation_normalize: Literal["standard", "min_max"] | Numbers | None
    action_normalize: Literal["min_max"] | Numbers | None
    normalize: Mapping[str, Method | Numbers] | None
    action_clip: Bounds | None
    eps: float | None


class BufferViewOptions(TypedDict, total=False):
    """The keys of `ViewOptions` that a replay buffer takes. Those that normalise need given numbers."""

    parent: Mapping[str, Any] | None
    rewards_from: str | Sequence[str | int] | None
    reward_clip: Bounds | None
    reward_normalize: Numbers | None
    reward_scale: float | None
    reward_shift: float | None
    observation_normalize: Numbers | None
    action_normalize: Numbers | None
    normalize: Mapping[str, Numbers] | None
    action_clip: Bounds | None


class CommonOptions(TypedDict, total=False):
    """Options of every sampling method.

    Attributes:
        float32: Cast float64 columns to float32, except for a dataset's timestamps; True by default.
        n_frames: Stack this many frames of each image observation on its channel axis, oldest first.
        frame_padding: What stands for frames before an episode's start: zeros, or its first frame.
        view: A recipe to apply for this call.
        fingerprint: Datasets only. Use the dataset as it was when it had this fingerprint.
        gather: Where a dataset's rows are copied into batches. Every value gives the same bytes.
            "server" sends whole batches. "trainer" reads the server's files, or else a mirror that it
            downloads once. "device" holds the columns on `device`. "auto" is "trainer" where that needs no
            download, and otherwise "server". By default the client's setting applies.
        beta: Buffers only. Add the field `weights`, with importance weights to this power.
        full_stacks_only: Buffers only. Draw only steps whose frame stack needs no padding.
        timeout: Buffers only. How many seconds to wait until something can be drawn.
    """

    float32: bool
    n_frames: int
    frame_padding: Padding
    view: ViewOptions | None
    fingerprint: str | None
    gather: GatherPlace | None
    beta: float | None
    full_stacks_only: bool
    timeout: float | None


class FieldOptions(TypedDict, total=False):
    """Which fields a batch has.

    Attributes:
        fields: Send exactly these fields, columns or branches of columns.
        return_gamma: The discount of `returns_to_go`; 1 by default.
        return_until: Whether `returns_to_go` stops at the episode's "end", which is the default, or at the
            next "terminal".
        failure_reward: Every step of a stretch whose last reward is this `r` gets the return
            `r / (1 - return_gamma)`.
    """

    fields: Sequence[str] | None
    return_gamma: float
    return_until: ReturnUntil
    failure_reward: float | None


class GoalOptions(TypedDict, total=False):
    """Further steps that come with each transition.

    Attributes:
        goals: A rule for each goal. The batch gains the field `<name>`, and float32 `<name>_offsets`
            `(B, 1)`, which is how many steps later the goal is, or infinity in another episode.
    """

    goals: Mapping[str, Goal] | None


class NStepOptions(TypedDict, total=False):
    """How far a transition reaches.

    Attributes:
        n_steps: Steps per transition, or fewer at a terminal and at the episode's end; 1 by default.
        gamma: The discount with which their rewards are summed; 0.99 by default.
        reward_timing: With "arrival", `rewards` is the reward that came with the observation.
    """

    n_steps: int
    gamma: float
    reward_timing: RewardTiming


class PaddingOptions(TypedDict, total=False):
    """Where windows start, and how they meet the ends of their episodes.

    Attributes:
        pad_before: A window may start this many steps before its episode; 0 by default.
        pad_after: A window may end this many steps after its episode; 0 by default.
        padding: Whether padded steps are zeros, which is the default, or repeat the nearest real step.
        lengths: Send only the first so many steps of the fields named here.
        stride: The distance between the starts of consecutive windows; 1 by default.
        cross_episodes: Windows run on into the next episode. Each final observation is then a row of its own,
            and the batch gains `is_first`, `is_last` and `is_terminal`.
        reward_timing: With "arrival", `rewards` has the reward that came with each observation.
    """

    pad_before: int
    pad_after: int
    padding: Padding
    lengths: Mapping[str, int] | None
    stride: int
    cross_episodes: bool
    reward_timing: RewardTiming


class OffsetOptions(TypedDict, total=False):
    """Which steps a window has, in place of its `length`.

    Attributes:
        offsets: Every step anchors one window. The fields, columns or branches named here have the steps at
            these distances from the anchor, clamped to the episode. The others have the anchor's row, with no
            time axis. `masks` is nested like these keys.
    """

    offsets: Mapping[str, Iterable[SupportsIndex]] | None


class SeriesOptions(TypedDict, total=False):
    """Which batches of which series are drawn.

    Attributes:
        seed: Determines the series; from 0 to 2^53, and random by default.
        step: The position in the series of the first batch.
        order: With replacement, which is the default; a new permutation for each epoch; or as stored.
            Buffers have only "uniform".
        rank: This rank gets batch `step * world_size + rank` of the series.
        world_size: The number of ranks that share the series.
    """

    seed: int | None
    step: int
    order: Order
    rank: int
    world_size: int


class IteratorOptions(SeriesOptions, total=False):
    """Options that only iterators have.

    Attributes:
        epochs: Stop after this many passes over the data. It needs an `order` other than "uniform".
        prefetch: The most batches to fetch ahead. A dataset's default is as many as keep the link busy, and a
            buffer's is 0, which uses no threads.
    """

    epochs: float | None
    prefetch: int | None


class TakeOptions(CommonOptions, FieldOptions, NStepOptions, GoalOptions):
    """What is sent of each transition."""


class SeededTakeOptions(TakeOptions, total=False):
    """The options of `take`, whose `seed` and `step` determine the goals."""

    seed: int | None
    step: int


class SampleOptions(TakeOptions, SeriesOptions, total=False):
    """The options of `sample`. With `n_batches`, that many consecutive batches come joined as one."""

    n_batches: int


class BatchesOptions(TakeOptions, IteratorOptions):
    """The options of `batches`."""


class TakeWindowsOptions(CommonOptions, FieldOptions, PaddingOptions, OffsetOptions):
    """The options of `take_windows`."""


class SampleWindowsOptions(TakeWindowsOptions, SeriesOptions, total=False):
    """The options of `sample_windows`. With `n_batches`, that many consecutive batches come joined as one."""

    n_batches: int


class WindowBatchesOptions(TakeWindowsOptions, IteratorOptions):
    """The options of `window_batches`."""


class ReaderOptions(TypedDict, total=False):
    """How to read a dataset. Whatever is left out follows the file.

    Attributes:
        format: The file's format. By default it is recognised from the content.
        discrete_action: Whether actions are discrete, whatever the file and its dtype say.
        action_size: The number of discrete actions, for data in which the highest is never taken.
        episode_ends: With "timeouts", terminal flags do not end episodes, as AntMaze needs.
        max_episode_steps: A time limit for files that have no timeouts.
        stored_reward_timing: Whether the file keeps a reward on the row of its action, or one row later.
        kind: PantheonRL only. The kind of recording.
        observation_size: PantheonRL only. The number of columns in one observation.
        agent: PantheonRL only. The player whose moves become steps.
        image_size: Resize image observations to this height and width.
        image_storage: How frames are stored: decoded, in the file's own encoding, compressed exactly, or as
            JPEG of quality 95, which is the only lossy choice.
        last_row: RLDS only. Whether an episode's last row is its final observation or a step.
        columns: Logs and robot formats. A name, a glob or a list of them for a role, such as "observations".
        layout: Logs only. Whether arrays are (steps, ...), (episodes, steps, ...) or (steps, envs, ...).
        autoreset: With "next_step", drop the row that a Gymnasium 1.x vector environment emits after an end.
        merge: Read a folder of like files as one dataset, where they would otherwise be served apart.
    """

    format: str | None
    discrete_action: bool | None
    action_size: int | None
    episode_ends: Literal["flags", "timeouts"] | None
    max_episode_steps: int | None
    stored_reward_timing: RewardTiming | None
    kind: Literal["single", "turn_based", "simultaneous"] | None
    observation_size: int | None
    agent: Literal["ego", "partner"] | None
    image_size: int | None
    image_storage: Literal["raw", "source", "zstd", "jpeg"] | None
    last_row: Literal["final", "step"] | None
    columns: Mapping[str, str | Sequence[str]] | None
    layout: Literal["flat", "episode_first", "time_first"] | None
    autoreset: Literal["next_step"] | None
    merge: bool | None


class UploadOptions(ReaderOptions, total=False):
    """Reader options, and `overwrite`, which replaces a dataset that has the same name."""

    overwrite: bool


class BufferOptions(TypedDict, total=False):
    """The settings of a new replay buffer, apart from its capacity.

    Attributes:
        n_streams: One for each environment or actor. They share the capacity evenly.
        complete_episodes_only: Steps can be drawn only once their episode has ended.
        alpha: Draw in proportion to priority to this power. Without it, draws are uniform.
        min_size: Sampling waits until the buffer has this many steps.
        samples_per_insert: Hold the number of sampled rows for each added step near this.
        slack: How many rows sampling may be ahead of that ratio, or behind it; 1,024 by default.
        durable: Keep acknowledged steps through a crash or a restart; True by default.
        autoreset: With "next_step", drop the row that a Gymnasium 1.x vector environment emits after an end.
    """

    n_streams: int
    complete_episodes_only: bool
    alpha: float | None
    min_size: int
    samples_per_insert: float | None
    slack: float
    durable: bool
    autoreset: Literal["next_step"] | None
