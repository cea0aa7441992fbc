"""MINERVA's CSV as people save it."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from formats.support import load
from replayserve.errors import BadFile
from replayserve_app.formats import find_datasets, source_files
from replayserve_app.formats._containers import csv_file

HEADER = "episode,observation:0,observation:1,action:0,reward"
ROWS = [
    "0,0.5,1.25,1,0",
    "0,1.5,2.25,0,0.5",
    "0,2.5,3.25,2,1",
    "1,7,8,1,0",
    "1,9,10,0,-2",
    "0,3,4,0,0",
    "0,5,6,0,4",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
LINES = CLEAN.splitlines()


def read(tmp_path, text, **options):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(tmp_path / "data.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(CLEAN.replace("\n", "\r").strip(), id="CR and no last newline"),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), id="semicolons and decimal commas"),
        pytest.param("sep=;\n" + CLEAN.replace(",", ";"), id="semicolons and points"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param(CLEAN.replace("-", "\N{MINUS SIGN}"), id="typeset minus"),
        pytest.param(CLEAN.upper().replace(",", " , ").replace(":", ": "), id="capitals and spaces"),
        pytest.param("\n".join(",".join(line.split(",")[::-1]) for line in LINES), id="reversed columns"),
        pytest.param("\n" + CLEAN.replace("\n", "\n\n,,,,\n"), id="empty rows"),
        pytest.param(("Épisodes, rewards; 2nd try\n\n" + CLEAN).encode("cp1252"), id="title"),
        pytest.param(CLEAN.replace("\n", ",,\n"), id="empty columns"),
        pytest.param("\n".join(f"{i or ''},{line}" for i, line in enumerate(LINES)), id="index column"),
        pytest.param("\n".join('"' + line.replace(",", '","') + '"' for line in LINES), id="quoted"),
    ],
)
def test_every_way_of_saving_gives_the_clean_result(tmp_path, text, monkeypatch):
    monkeypatch.setattr(csv_file, "_BLOCK_BYTES", 30)
    monkeypatch.setattr(csv_file, "_BLOCK_BYTES_PER_COLUMN", 0)
    source = read(tmp_path, text)
    assert source.values("observations", True) == [
        [0.5, 1.25, 1.5, 2.25, 2.5, 3.25],
        [7, 8, 9, 10],
        [3, 4, 5, 6],
    ]
    assert source.values("actions", final=True) == [[1, 0, 2], [1, 0], [0, 0]]
    assert source.values("rewards") == [[0.5, 1], [-2], [4]] and all(source.each("terminated"))
    assert list(source.warnings) == ["discrete_guessed"] and len(source.header.columns) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2.25", ""), "empty cell in row 3, column 'observation:1'"),
        ("Title\n\n" + CLEAN.replace("-2", "n/a"), "'n/a' in row 8, column 'reward'"),
        (CLEAN.replace("7,8", "7_0,8"), "'7_0' in row 5"),
        (CLEAN[:-3], "empty cell in row 8, column 'reward'"),
        (CLEAN.replace(".", ","), "7 cells in row 2 but 5 in its header; with decimal commas"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("10", "1.000"), "'1.000' in row 6.*thousands"),
        (CLEAN.replace("10", '"1,000"'), "'1,000' in row 6.*thousands"),
        (CLEAN.replace("observation:1", "observation:2"), "missing the column 'observation:1'"),
        (CLEAN.replace("observation:1", "Observation:0"), "'Observation:0' twice"),
        (CLEAN.replace("episode", "run"), "missing the column 'episode'"),
        (CLEAN.replace("\n1,9", "\nnan,9"), "nan in row 6, column 'episode'"),
        (HEADER, "no steps"),
        (f"{HEADER}\n0,1,1,1,1\n1,1,1,1,1", "no steps"),
        ("\n".join(ROWS), "nor a CSV file with a header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_by_row_and_column(tmp_path, text, cause):
    with pytest.raises(BadFile, match=cause):
        read(tmp_path, text)


def test_values_are_float32_only_where_that_is_exact(tmp_path):
    source = read(tmp_path, CLEAN.replace("-2", "0.1"), discrete_action=False)
    assert [column.dtype.name for column in source.header.columns.values()] == [
        "float32",
        "float32",
        "float64",
        "bool",
    ]


def test_other_columns_are_kept_if_numeric_and_warnings_count_lines(tmp_path):
    text = "\n".join(
        [f"{HEADER},cost,note", *(f"{row},{i},fine" for i, row in enumerate(ROWS)), "5,1,1,1,1,1,"]
    )
    source = read(tmp_path, text, max_episode_steps=2)
    assert (
        source.values("cost") == [[0, 1], [3], [5]]
        and "'note'" in source.warnings["columns_skipped"]["message"]
    )
    assert source.warnings["one_row_episodes"]["rows"] == [9] and source.each("truncated") == [
        True,
        False,
        False,
    ]


def image_dataset(folder, home, mode="RGB", prefix=""):
    """A CSV in `folder` whose images are in `home`: a zip, a subfolder, or "." for loose files."""
    images = folder / home.removesuffix(".zip")
    images.mkdir(parents=True, exist_ok=True)
    for i in range(3):
        Image.new(mode, (10, 12), (i * 40,) * len(mode)).save(images / f"{i}.png")
    if home.endswith(".zip"):
        shutil.make_archive(images, "zip", *((images,) if home == "data.zip" else (folder, images.name)))
        shutil.rmtree(images)
    rows = "".join(f"0,{prefix}{i}.png,0.5,{i}\n" for i in range(3))
    (folder / "data.csv").write_text(f"episode,observation:0,action:0,reward\n{rows}")
    return folder / "data.csv"


@pytest.mark.parametrize(
    ("home", "prefix"),
    [("data.zip", ""), ("frames.zip", ""), ("data", ""), ("img", ""), ("img", "img/"), (".", "")],
)
def test_images_are_found_by_path_and_in_an_upload(tmp_path, home, prefix):
    path = image_dataset(tmp_path / "set", home, prefix=prefix)
    assert find_datasets(path.parent) == [path]
    assert set(source_files(path)) == {file for file in path.parent.rglob("*") if file.is_file()}
    upload = shutil.make_archive(tmp_path / "upload", "zip", tmp_path, "set")
    with zipfile.ZipFile(upload, "a") as archive:
        archive.writestr("__MACOSX/set/._data.csv", b"\0\5")
    for source in (load(path), load(tmp_path / "upload.zip", untrusted=True)):
        frames = source.plain[0]["columns"]["observations"]
        assert frames.shape == (3, 3, 84, 84) and frames[:, 1, 40, 40].tolist() == [0, 40, 80]


def test_grey_images_have_one_channel_and_take_the_size_option(tmp_path):
    column = load(image_dataset(tmp_path, "data.zip", "L"), image_size=16).header.columns["observations"]
    assert (column.dtype, column.shape) == (np.uint8, (1, 16, 16))


def test_an_upload_never_reads_the_images_beside_it(tmp_path):
    with pytest.raises(BadFile, match="zip it together with its images"):
        load(image_dataset(tmp_path, "data.zip"), untrusted=True)


def test_another_tables_images_are_not_borrowed(tmp_path):
    shutil.copy(image_dataset(tmp_path, "data.zip"), tmp_path / "other.csv")
    with pytest.raises(BadFile, match=r"put other\.zip beside it"):
        load(tmp_path / "other.csv")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../outside.png", "leaves the dataset"),
        ("{outside}", "leaves the dataset"),
        ("9.png", "not with the others"),
        ("data.csv", "not an image"),
        ("", "empty cell in row 3"),
    ],
)
def test_bad_image_names_are_refused(tmp_path, name, cause):
    Image.new("RGB", (10, 12)).save(tmp_path / "outside.png")
    path = image_dataset(tmp_path / "set", ".")
    path.write_text(path.read_text().replace("1.png", name.format(outside=tmp_path / "outside.png")))
    with pytest.raises(BadFile, match=cause):
        load(path)
