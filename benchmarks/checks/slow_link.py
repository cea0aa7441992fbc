"""Real Atari frames through a proxy that passes 100 Mbit/s. Needs ale-py."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from benchmarks.checks.measuring import Figure, seconds_of, serving
from benchmarks.workloads import FIELDS, IMAGE_SIZE
from PIL import Image
from tests.proxy import Proxy

from replayserve import Client

GAMES = ("breakout", "pong", "seaquest", "ms_pacman")
STEPS, BATCHES, BYTES_PER_SECOND = 10_000, 200, 12.5e6


def _play(game: str) -> dict[str, np.ndarray]:
    """Random actions, with DQN's preprocessing: four frames a step, the maximum of the last two, 84 by 84."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    atari = ALEInterface()
    atari.setInt("random_seed", 0)
    atari.loadROM(roms.get_rom_path(game))
    choices = atari.getMinimalActionSet()
    actions = np.random.default_rng(0).integers(len(choices), size=STEPS)
    frames, rewards, terminals = (
        np.empty((STEPS, 1, IMAGE_SIZE, IMAGE_SIZE), np.uint8),
        np.zeros(STEPS),
        np.zeros(STEPS, bool),
    )
    earlier = atari.getScreenGrayscale()
    for step, action in enumerate(actions):
        screen = Image.fromarray(np.maximum(earlier, atari.getScreenGrayscale()))
        frames[step] = screen.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BOX)
        for _ in range(4):
            earlier = atari.getScreenGrayscale()
            rewards[step] += atari.act(choices[action])
        if atari.game_over():
            terminals[step] = True
            atari.reset_game()
    return {"observations": frames, "actions": actions, "rewards": rewards, "terminals": terminals}


def measure(folder: Path) -> Iterator[Figure]:
    with serving(folder) as server:
        for game in GAMES:
            server.client().create(game, **_play(game))
            with Proxy(server.port, BYTES_PER_SECOND) as proxy, Client(proxy.url, gather="server") as client:
                batches = client.dataset(game).batches(32, n_frames=4, fields=FIELDS)
                raw = sum(array.nbytes for array in next(batches).as_dict().values())
                seconds = seconds_of(lambda batches=batches: sum(1 for _ in islice(batches, BATCHES - 1)))
            share = 100 * proxy.reply_bytes / (raw * BATCHES)
            yield Figure(
                f"Share of I's raw bytes on the wire, {game}",
                share,
                f"{BATCHES / seconds:.0f} batches/s",
                at_most=10,
                unit="%",
            )
