"""Says what a file or folder looks like, and what to do with it, when no format reads it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .names import listed

_UNPACK = "unpack it, and give the file or folder inside, or a zip of that"
_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh91AY": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_OTHER_STARTS = {
    b"7z\xbc\xaf": f"is a 7z archive; {_UNPACK}",
    b"Rar!\x1a": f"is a RAR archive; {_UNPACK}",
    b"ARROW1": "is an Arrow or Feather file; save the table as Parquet",
    b"SQLite format 3": "is an SQLite database; save its table of steps as Parquet or CSV",
    b"MATLAB 5": "is a MATLAB file; save its arrays as HDF5 or .npz",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet or another office document; save it as CSV",
    b"#ROSBAG": "is a ROS bag; save its topics as arrays with a row per step, in HDF5 or .npz",
    b"\x89MCAP": "is an MCAP recording; save its topics as arrays with a row per step, in HDF5 or .npz",
}
_SAVE_AS_LOGS = (
    "Save the steps under names such as obs, action, reward and done, "
    "in HDF5, .npz, Parquet, CSV or JSON Lines"
)
_PICKLES = "pickles, which are never loaded; save their arrays as HDF5 or .npz"
_ARCHIVES = "compressed files or archives; unpack them"
_PICTURES = "images or videos, which are read only together with a file that lists them"
_BY_SUFFIX = {
    **dict.fromkeys((".pkl", ".pickle", ".p", ".pt", ".pth", ".ckpt", ".joblib"), _PICKLES),
    **dict.fromkeys((".gz", ".tgz", ".tar", ".bz2", ".xz", ".zst", ".7z", ".rar"), _ARCHIVES),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".mp4", ".avi", ".mkv", ".gif"), _PICTURES),
    ".npy": "single arrays; save them together under their names, with np.savez(path, obs=..., action=...)",
    ".tfrecord": "TFRecord shards, which are read as RLDS if dataset_info.json and features.json are there",
    ".arrow": "Arrow tables; save them as Parquet",
    ".safetensors": "a model's weights",
}


def advice_on_file(start: bytes, name: str) -> str | None:
    """Words that can follow the file's name, if `start` shows it to be of a kind that is not read."""
    for magic, codec in _COMPRESSED.items():
        if start.startswith(magic):
            is_tar = ".tar" in Path(name).suffixes or name.endswith(".tgz")
            return f"is {'a tar archive ' * is_tar}compressed with {codec}; {_UNPACK}"
    if start[257:262] == b"ustar":
        return f"is a tar archive; {_UNPACK}"
    return next((advice for magic, advice in _OTHER_STARTS.items() if start.startswith(magic)), None)


def advice_on_folder(files: Sequence[Path]) -> str:
    """Describe `files`, which are relative to their folder, by their commonest kinds."""
    if not files:
        return "holds no dataset: it has no files"
    suffixes = Counter(map(_suffix, files)).most_common(3)
    kinds = ", ".join(f"{count:,} {suffix or 'with no suffix'}" for suffix, count in suffixes)
    examples = [str(file) for file in files if _suffix(file) == suffixes[0][0]][:2]
    foreign = [suffix for suffix, _ in suffixes if suffix in _BY_SUFFIX]
    advice = f"The {foreign[0]} files look like {_BY_SUFFIX[foreign[0]]}" if foreign else _SAVE_AS_LOGS
    return f"holds no dataset in a known format. Its files are {kinds}, such as {listed(examples)}. {advice}"


def is_foreign(file: Path) -> bool:
    """Whether the file's suffix is one that no format has."""
    return _suffix(file) in _BY_SUFFIX


def _suffix(file: Path) -> str:
    return ".tfrecord" if ".tfrecord" in file.name else file.suffix.lower()[:20]
