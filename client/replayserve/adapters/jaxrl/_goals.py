"""OGBench's two goal-conditioned datasets. The server draws the goals."""

from collections.abc import Iterable
from math import isclose
from typing import Any

import numpy as np

from ... import dataset as served
from ...buffer import Buffer
from ...errors import InvalidRequest
from ...options import Goal
from ._dataset import KEYS, Dataset, as_batch, plain_actions
from ._draws import Draws
from ._images import crop_randomly, stacking_options

_FIELDS = ("observations", "actions", "next_observations", "terminals", "timeouts")
_SHARES = {"current": "curgoal", "future": "trajgoal", "random": "randomgoal"}


class GCDataset:
    """Transitions with `value_goals` and `actor_goals`, drawn as OGBench's config says.

    Attributes:
        dataset: The `Dataset` that it draws from.
        config: OGBench's settings, which are read once.
    """

    def __init__(
        self,
        dataset: Dataset | served.Dataset | Buffer,
        config: Any,
        preprocess_frame_stack: bool = True,
        *,
        seed: int | None = None,
    ):
        """`seed` defaults to the dataset's. `preprocess_frame_stack` changes nothing: no stack is stored.

        `config` needs `discount`, `gc_negative`, and for "value" and "actor" each `<set>_p_curgoal`,
        `<set>_p_trajgoal`, `<set>_p_randomgoal` and `<set>_geom_sample`. It may have `frame_stack` and
        `p_aug`. Raises `InvalidRequest` if a key is missing, or a set's three shares do not add up to 1.
        """
        self.dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        self.config, self.preprocess_frame_stack = config, preprocess_frame_stack
        draws = self.dataset.draws
        self._draws = Draws(draws.source, draws.seed if seed is None else seed, draws.options)
        self._goals = self._goal_rules()
        self._success_reward = np.float32(0 if self._setting("gc_negative") else 1)
        self._frame_stack, self._p_aug = config.get("frame_stack"), config.get("p_aug")
        self._seen = ("observations", "next_observations", *self._goals)
        self._further = [key for key in self.dataset if key not in KEYS]

    @property
    def size(self) -> int:
        """The number of transitions."""
        return self.dataset.size

    def sample(self, batch_size: int, idxs: Any = None, evaluation: bool = False) -> dict[str, Any]:
        """Random transitions, or those at `idxs`, with their goals. With `evaluation`, nothing is cropped.

        Where the value goal is the step itself, `masks` is 0 and `rewards` is 1 more than elsewhere. Both are
        `(B,)`, as are `terminals` and `valids`. It raises what `replayserve.Dataset.sample` does.
        """
        if idxs is None:
            drawn = self._draws.iterators(None, self._options).next(batch_size)
        else:
            drawn = self._draws.take(idxs, self._options())
        fields = vars(drawn)
        batch = {key: fields[key] for key in self._seen}
        batch["actions"] = plain_actions(fields["actions"], 1)
        masks = batch["masks"] = fields["value_goals_offsets"].ravel().astype(bool).astype(np.float32)
        batch["rewards"] = self._success_reward - masks
        batch["terminals"] = np.maximum(fields["terminals"], fields["timeouts"]).ravel()
        batch["valids"] = np.empty_like(masks)
        batch["valids"].fill(1)
        if self._further:
            batch |= as_batch(drawn, self._further)
        if self._p_aug and not evaluation and self._draws.random.random() < self._p_aug:
            self.augment(batch, self._seen)
        return batch

    def augment(self, batch: dict[str, Any], keys: Iterable[str]) -> None:
        """Pad the images under `keys` by 3 pixels and crop them, with one random offset for each row."""
        crop_randomly(batch, keys, self._draws.random)

    def get_observations(self, idxs: Any) -> Any:
        """The observations of these transitions, with their frame stacks."""
        options = stacking_options(self._draws.source.info, self._frame_stack)
        return self._draws.take(idxs, {"fields": ["observations"], **options}).observations

    def close(self) -> None:
        """End the threads that fetch ahead."""
        self._draws.close()

    def _goal_rules(self) -> dict[str, Goal]:
        return {"value_goals": self._mixture("value"), "actor_goals": self._mixture("actor")}

    def _options(self) -> dict[str, Any]:
        stacking = stacking_options(self._draws.source.info, self._frame_stack)
        return {"fields": [*_FIELDS, *self._further], "goals": self._goals, **stacking}

    def _mixture(self, goal_set: str) -> Any:
        keys = {share: f"{goal_set}_p_{word}" for share, word in _SHARES.items()}
        shares = {share: float(self._setting(key)) for share, key in keys.items()}
        if not isclose(total := sum(shares.values()), 1, rel_tol=1e-5) or min(shares.values()) < 0:
            raise InvalidRequest(
                f"{', '.join(keys.values())} must be shares that add up to 1; they are {[*shares.values()]}"
            )
        return self._rule(goal_set, {share: value / total for share, value in shares.items()})

    def _rule(self, goal_set: str, shares: dict[str, float]) -> Any:
        is_geometric = self._setting(f"{goal_set}_geom_sample") and shares["future"]
        return {**shares, "discount": float(self._setting("discount"))} if is_geometric else shares

    def _setting(self, key: str) -> Any:
        if key not in self.config:
            raise InvalidRequest(f"the config has no {key}, which {type(self).__name__} needs")
        return self.config[key]


class HGCDataset(GCDataset):
    """HIQL's batches. In place of `actor_goals` they have three keys, for which `config` has `subgoal_steps`.

    `low_actor_goals` are that many steps ahead, `high_actor_goals` are drawn by the actor's shares, and
    `high_actor_targets` are that many steps toward them.
    """

    def _goal_rules(self) -> dict[str, Goal]:
        # OGBench gives the share of current goals to the future ones here.
        random, ahead = self._mixture("actor")["random"], int(self._setting("subgoal_steps"))
        return {
            "value_goals": self._mixture("value"),
            "low_actor_goals": {"ahead": ahead},
            "high_actor_goals": self._rule("actor", {"future": 1 - random, "random": random}),
            "high_actor_targets": {"ahead": ahead, "toward": "high_actor_goals"},
        }
