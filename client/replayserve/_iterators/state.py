"""An iterator's saved state. Users keep it in their checkpoints, so every later release must load it."""

import json
from collections.abc import Mapping
from typing import Any

from .._http.requests import to_json
from .._sources.base import BatchSource
from ..errors import FingerprintMismatch, InvalidRequest

# Giving one of these is the same as leaving it out, so a saved state does not tell them apart.
_DEFAULTS = {
    "order": "uniform", "rank": 0, "world_size": 1, "float32": True, "n_frames": 1, "frame_padding": "zero",
    "return_gamma": 1, "n_steps": 1, "gamma": 0.99, "reward_timing": "action", "pad_before": 0,
    "pad_after": 0, "padding": "zero", "return_until": "end", "stride": 1, "cross_episodes": False,
}  # fmt: skip


def state_of(source: BatchSource, seed: int, step: int, epochs: float | None) -> dict[str, Any]:
    given = {"kind": source.kind, **source.options, "epochs": epochs, **source.pin}
    pin = given.pop("fingerprint", None)
    state = {"seed": seed, "step": step, "fingerprint": pin and pin.partition(".")[0], "options": given}
    if pin != state["fingerprint"]:  # the data has named splits
        state["pin"] = pin
    saved = json.loads(to_json(state))
    options = saved["options"].items()
    saved["options"] = {name: value for name, value in options if value not in (None, _DEFAULTS.get(name))}
    return saved


def check_state(state: Mapping[str, Any], own: dict[str, Any]) -> None:
    """Raise unless `state` has the data and the options of `own`, which is the iterator's present state."""
    pin = own.pop("pin", None)  # states from release 0.1.0 have none
    if not isinstance(state, Mapping) or not own.keys() <= state.keys():
        raise InvalidRequest(f"a state needs {', '.join(own)}, as state_dict() gives them")
    if state["fingerprint"] != own["fingerprint"]:
        raise FingerprintMismatch(
            f"the state is from data with fingerprint {state['fingerprint']}, "
            f"and this data has {own['fingerprint']}; "
            "if episodes were only appended since, open it with client.dataset(name, fingerprint=...)"
        )
    if state.get("pin", pin) != pin:
        raise FingerprintMismatch("the state is from data with the same steps, but with other named splits")
    saved, options = json.loads(to_json(state["options"])), own["options"]
    if differing := [
        name for name in sorted({*saved.keys(), *options}) if saved.get(name) != options.get(name)
    ]:
        causes = [
            f"{name} was {saved.get(name, 'the default')!r:.200} and is "
            f"{options.get(name, 'the default')!r:.200}"
            for name in differing
        ]
        raise InvalidRequest(f"the state is from other options: {'; '.join(causes)}")
    if not all(type(state[name]) is int and state[name] >= 0 for name in ("seed", "step")):
        raise InvalidRequest(
            "the state's seed and step must be integers from 0; "
            f"they are {state['seed']!r} and {state['step']!r}"
        )
