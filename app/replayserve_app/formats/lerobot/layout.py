"""Where an export puts its files. These are LeRobot's own defaults."""

from pathlib import Path

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
CHUNK_FILES = 1000
DATA_MEGABYTES, VIDEO_MEGABYTES = 100, 200  # an episode begins a new file once the last has this many


def place_of(number: int) -> dict[str, int]:
    """Where the file with this number goes."""
    return {"chunk_index": number // CHUNK_FILES, "file_index": number % CHUNK_FILES}


def new_file(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name
