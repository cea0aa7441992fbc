"""Reads damaged copies of small files of every format: `python -m formats.fuzz FOLDER ROUNDS [SEED]`.

Each read is a forked child under memory and time caps, because libhdf5 itself can crash or spin on a
damaged file. Prints a JSON count of the outcomes.
"""

import io
import json
import os
import random
import resource
import shutil
import signal
import sys
import traceback
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from formats.support import file_f, load, write_hdf5
from replayserve.errors import BadFile, InvalidRequest, TooLarge
from replayserve_app.formats import write
from robots.made_by_hand import DopamineRing, rlds_episode, write_aloha, write_maniskill, write_rlds

OUTCOMES = {0: "read", 1: "refused", 2: "unclean"}
PANTHEON = {"kind": "turn_based", "observation_size": 1}


def originals(folder: Path) -> dict[str, dict[str, bytes]]:
    """The files of each dataset, by their paths.

    These are only there to be damaged, so they are built by hand. The libraries that write such files
    would bring torch into a process that forks under a memory cap.
    """
    f = file_f()
    steps, flags = f["observations"], f["terminals"]
    source = load(write_hdf5(folder / "d4rl.h5", f | {"next_observations": steps + 1, "metadata/name": "f"}))
    pixels = load(write_hdf5(folder / "pixels.h5", file_f(observations=np.zeros((8, 3, 6, 6), np.uint8))))
    for format in ("d4rl", "d3rlpy_legacy", "d3rlpy_v2", "minari", "minerva_csv"):
        write(source, folder / f"{format}-export", format, lossy=True)
    (folder / "images").mkdir()
    write(pixels, folder / "images" / "data.csv", "minerva_csv", lossy=True)
    ring = {"_meta/obs": steps, "_meta/act": steps, "_meta/rew": steps, "_meta/done": flags}
    rings = {"_offset": [0, 4], "_lengths": [4, 3], "last_index": [1, 6]}
    write_hdf5(folder / "tianshou.h5", ring | rings, {"maxsize": 8})
    demo = {f"data/demo_0/{key}": steps for key in ("obs/a", "next_obs/a", "actions", "rewards")}
    write_hdf5(folder / "robomimic.h5", demo | {"data/demo_0/dones": flags, "mask/train": [b"demo_0"]})
    timesteps = {"observation": steps, "action": steps, "reward": steps, "discount": steps}
    write_hdf5(folder / "vd4rl.h5", timesteps | {"step_type": [0, 1, 2, 0, 1, 1, 1, 2]})
    np.savez(folder / "drq.npz", **timesteps)
    np.savez_compressed(folder / "ogbench.npz", observations=steps, actions=steps, terminals=flags)
    np.savez(folder / "sb_expert.npz", obs=steps, actions=steps, rewards=steps, episode_starts=flags)
    np.save(folder / "pantheonrl.npy", np.arange(24).reshape(8, 3) % 4)
    write_rlds(folder / "rlds", {"train": [[rlds_episode(0, 3)]]})
    DopamineRing(folder / "dopamine", 8).add([1, 2], "terminal").add([3]).save(0)
    write_maniskill(folder / "maniskill" / "run.h5")
    for number in range(2):
        write_aloha(folder / "aloha" / f"episode_{number}.hdf5", 0, 3)
    columns = {"observations": pa.FixedSizeListArray.from_arrays(steps[:, 0], 1), "actions": steps[:, 0]}
    table = pa.table(columns | {"rewards": steps[:, 0], "terminations": flags, "truncations": flags})
    for storage in ("arrow", "parquet"):
        (folder / storage / "data" / "0").mkdir(parents=True)
        (folder / storage / "data" / "metadata.json").write_text('{"total_episodes": 1}')
    parquet.write_table(table, folder / "parquet/data/0/part-0.parquet")
    with pa.ipc.new_file(folder / "arrow/data/0/part-0.arrow", table.schema) as writer:
        writer.write_table(table)
    return {
        path.name: {
            str(file.relative_to(folder)): file.read_bytes()
            for file in sorted([path, *path.rglob("*")])
            if file.is_file()
        }
        for path in sorted(folder.iterdir())
    }


def damage_bytes(data: bytes, rng: random.Random) -> bytes:
    changed = bytearray(data)
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    used = [i for i, byte in enumerate(data) if byte]  # Most of a small HDF5 file is padding.
    for _ in range(rng.choice([1, 2, 8])):
        changed[min(rng.choice(used) + rng.randrange(2), len(data) - 1)] = rng.choice(
            [0, 255, rng.randrange(256)]
        )
    return bytes(changed)


def damage_arrays(data: bytes, rng: random.Random) -> bytes:
    """A valid HDF5 file in which one array is gone or is something else."""
    buffer = io.BytesIO(data)
    with h5py.File(buffer, "r+") as file:
        names = []
        file.visit(names.append)
        name = rng.choice(names)
        del file[name]
        odd = [
            -1,
            10**12,
            "text",
            [],
            np.ones((8, 0)),
            np.ones((8, 2)),
            np.full(8, np.nan),
            [b"a"] * 8,
            np.ones(3),
        ]
        if rng.random() < 0.9:
            file[name + rng.choice(["", "", "/0"])] = rng.choice(odd)
    return buffer.getvalue()


def outcome(body: Path, options: dict) -> str:
    if not (child := os.fork()):
        status = 0
        try:
            signal.alarm(5)
            resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            load(body, untrusted=True, max_bytes=1 << 24, **options)
        except (BadFile, InvalidRequest, TooLarge) as refusal:
            status = 2 if str(body.parent) in str(refusal) else 1
        except BaseException:
            traceback.print_exc()
            status = 2
        os._exit(status)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return OUTCOMES.get(code) or f"killed by {signal.Signals(-code).name}"


def main(folder: Path, rounds: int, seed: int) -> None:
    (folder / "originals").mkdir()
    counts, body = Counter(), folder / "body"
    for name, files in originals(folder / "originals").items():
        rng = random.Random(f"{seed} {name}")
        for attempt in range(rounds + 1):
            victim = rng.choice(sorted(files))
            is_hdf5 = files[victim].startswith(b"\x89HDF")
            damage = damage_arrays if is_hdf5 and attempt % 2 else damage_bytes
            damaged = files | {victim: damage(files[victim], rng)} if attempt else files
            if len(files) == 1:
                body.write_bytes(damaged[victim])
            else:
                with zipfile.ZipFile(body, "w") as archive:
                    for path, data in damaged.items():
                        archive.writestr(path, data)
            result = outcome(body, PANTHEON if name.startswith("pantheonrl") else {})
            assert attempt or result == "read", f"the undamaged {name} was {result}"
            if result not in ("read", "refused"):
                shutil.copy(body, folder / f"{name}-{attempt}")
                in_library = result.startswith("killed") and is_hdf5 and damage is damage_bytes
                result = f"libhdf5 {result}" if in_library else f"{result}: {name}-{attempt}"
            counts[result] += 1
    print(json.dumps(counts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
