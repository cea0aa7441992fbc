"""CSV, JSON and Parquet logs as people and programs save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from formats.support import load
from logs.support import assert_two_episodes, refusal, steps, text
from replayserve_app.formats._containers import csv_file, json_records, table_reading

ROWS = ["0.0,0,1,False", "1.0,1,2,False", "2.0,0,4,True", "10.0,1,8,False", "11.0,1,16,True"]
CSV = "\n".join(["obs_0,action,reward,terminated", *ROWS]) + "\n"
RECORDS = [
    dict(zip(steps(), row, strict=True))
    for row in zip(*(each.tolist() for each in steps().values()), strict=True)
]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture(autouse=True, params=[None, 1], ids=["one block", "a block per row"])
def _any_block_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(csv_file, "_BLOCK_BYTES", 1)
        monkeypatch.setattr(csv_file, "_BLOCK_BYTES_PER_COLUMN", 0)
        monkeypatch.setattr(json_records, "_BLOCK_BYTES", 1)


def with_cells(template):
    rows = (f'"{template.format(row.partition(",")[0])}",{row.partition(",")[2]}' for row in ROWS)
    return "\n".join(["obs,action,reward,terminated", *rows])


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeffRewards, actions and states\r\n\r\n" + CSV.replace("\n", "\r\n"), id="title"),
        pytest.param(CSV.replace(",", ";").replace(".", ",").upper(), id="German spreadsheet"),
        pytest.param(CSV.replace(",", ", ").replace("\n", ",,\n,,\n"), id="spaces and empty cells"),
        pytest.param(CSV.replace("False", "").replace("True", "yes"), id="only set flags"),
        pytest.param(
            CSV.replace("\n10", "\nobs_0,action,reward,terminated\n10"), id="appended with its header"
        ),
        *(
            pytest.param(with_cells(each), id=each)
            for each in ("[{}]", "[\n {}]", "({},)", "[np.float32({})]")
        ),
        pytest.param(with_cells("array([{}], dtype=float32)"), id="NumPy's repr"),
        pytest.param(with_cells("tensor([[{}]], device='cuda:0')"), id="torch's repr"),
        pytest.param(JSON_LINES, id="JSON Lines"),
        pytest.param("# run 3\n" + JSON_LINES.replace("\n", "\r\n\n"), id="comment and empty lines"),
        pytest.param(JSON_LINES.replace("false", "0", 1).replace("16.0", '"16"'), id="mixed types"),
        pytest.param(json.dumps(dict(enumerate(RECORDS))), id="keyed by step"),
        pytest.param(json.dumps({"first": RECORDS[:3], "second": RECORDS[3:]}), id="keyed by episode"),
        pytest.param(
            json.dumps({key: [rows[:3].tolist(), rows[3:].tolist()] for key, rows in steps().items()}),
            id="lists",
        ),
        pytest.param(json.dumps(RECORDS, indent=2), id="array"),
        pytest.param(json.dumps({"env": "x", "steps": RECORDS}), id="document"),
        pytest.param(
            f'{{"steps": {json.dumps(RECORDS[:3])}}}\n{{"steps": {json.dumps(RECORDS[3:])}}}', id="episodes"
        ),
        pytest.param(
            json.dumps({key: dict(enumerate(rows.tolist())) for key, rows in steps().items()}), id="pandas"
        ),
    ],
)
def test_every_way_of_saving_gives_the_clean_result(tmp_path, content):
    source = load(text(tmp_path, content))
    assert_two_episodes(source)
    assert source.each("terminated") == [True, True] and source.warnings.keys() <= {"discrete_guessed"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.replace("10.0", "n/a"), "'n/a' in row 5, column 'obs_0'"),
        (CSV.replace(",8,", ",(8),"), "'(8)' in row 5, column 'reward'"),
        (CSV.replace("action", "reward"), "'reward' is in the header twice"),
        (CSV.replace("16,True", '16,"True'), "quote in row 6 that is never closed"),
        (with_cells("[{}\n]").replace("10.0", "1 ... 2"), "in row 8, column 'obs'"),
        (with_cells("[{}]").replace("10.0", "1, 2"), "list of 2 values in row 5, column 'obs'"),
        (JSON_LINES[:-9], "not JSON in row 5"),
        (JSON_LINES.replace('"reward": 8.0, ', ""), "empty cell in row 4, column 'reward'"),
        (JSON_LINES.replace('"action": 1', '"action": "left"'), "'left' in row 2, column 'action'"),
    ],
)
def test_a_bad_table_is_refused_by_row_and_column(tmp_path, content, cause):
    assert cause in refusal(text(tmp_path, content))


def test_a_row_of_totals_is_no_step(tmp_path):
    lines = [f"{i},{line}" for i, line in zip(["episode", 0, 0, 0, 1, 1], CSV.splitlines(), strict=True)]
    assert "totals in row 7" in refusal(text(tmp_path, "\n".join([*lines, "Total,24,3,31,"])))


def test_other_columns_are_kept_exactly(tmp_path, monkeypatch):
    cells = [
        "note,time,loss",
        *(f"{note},{2**60 + i},{i or ''}" for i, note in enumerate(["1", "2", "x", "", "=1"])),
    ]
    path = text(tmp_path, "\n".join(map(",".join, zip(CSV.splitlines(), cells, strict=True))))
    source = load(path)
    assert source.values("note") == [["1", "2", "x"], ["", "=1"]]
    assert (
        source.values("time")[1] == [2**60 + 3, 2**60 + 4]
        and str(source.values("loss")[0]) == "[nan, 1.0, 2.0]"
    )
    monkeypatch.setattr(table_reading, "MAX_DISTINCT_STRINGS", 3)
    assert "'note' has more than 3 different strings" in load(path).warnings["columns_skipped"]["message"]


def test_parquet_keeps_its_types_and_a_cut_file_is_refused(tmp_path):
    extras = {
        "at": pa.array(range(5), pa.timestamp("ms")),
        "level": pa.array(["007"] * 5).dictionary_encode(),
    }
    table = pa.table(
        {name: rows.tolist() for name, rows in steps().items()} | extras | {"blob": [b"\xff"] * 5}
    )
    pq.write_table(table, path := tmp_path / "log.parquet", row_group_size=2)
    source = load(path)
    assert_two_episodes(source)
    assert source.values("at")[1] == [0.003, 0.004] and source.values("level")[1] == ["007"] * 2
    assert "'blob'" in source.warnings["columns_skipped"]["message"]
    path.write_bytes(path.read_bytes()[:-20])
    assert "cut off" in refusal(path)


def test_a_table_in_partitions_is_refused_with_a_remedy(tmp_path):
    table = pa.Table.from_pylist(RECORDS).append_column("episode", pa.array([0, 0, 0, 1, 1]))
    pq.write_to_dataset(table, tmp_path / "log", partition_cols=["episode"])
    assert "in partitions, such as 'episode=0'" in refusal(tmp_path / "log")
    pq.write_table(pq.read_table(tmp_path / "log"), tmp_path / "log.parquet")
    assert_two_episodes(load(tmp_path / "log.parquet"))


def test_a_first_line_may_describe_the_run(tmp_path):
    assert_two_episodes(load(text(tmp_path, '{"env": "x", "seed": 1}\n' + JSON_LINES)))


@pytest.mark.parametrize(
    "cell", ["1,234,567", "1,234,567.0", "1.234.567,0", "1\N{NO-BREAK SPACE}234\N{NO-BREAK SPACE}567"]
)
def test_thousands_are_grouped_only_where_that_is_sure(tmp_path, cell):
    content = f"obs;action;note\n{cell};0;a\n"
    assert load(text(tmp_path, content)).values("observations") == [[1234567]]
    assert "decimals or thousands" in refusal(text(tmp_path, content + "1.234;0;a\n1,234;0;a\n"))
