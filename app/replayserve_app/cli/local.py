"""Commands for local files, which need no running server."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayserve._arrays.nesting import in_branch
from replayserve._http.downloads import put_in_place
from replayserve.errors import AlreadyExists, InvalidRequest

from ..text import default_name, format_size, format_table, parse_pairs, printable
from .arguments import FORMAT_HELP, AsJson, Lossy, Overwrite, ReaderPairs

if TYPE_CHECKING:
    from ..sampling.views import View


@contextmanager
def _imported(
    path: Path, pairs: list[str] | None, scratch_in: Path | None = None
) -> Iterator[tuple["View", Path]]:
    """The file in a temporary store, and a scratch folder."""
    from ..datasets.imports import store_with_progress
    from ..datasets.sources import reader_options
    from ..datasets.transfers import whole_view
    from ..formats import open_recording
    from ..store.generation import Generation

    options = reader_options(parse_pairs(pairs or ()))
    with tempfile.TemporaryDirectory(prefix=".replayserve-", dir=scratch_in) as name:
        folder = Path(name)
        (folder / "unpacked").mkdir()
        with open_recording(path, options, scratch=folder / "unpacked") as recording:
            store_with_progress(folder / "stored", recording, path.name)
        from replayserve._gather.jit import compile_kernels

        compile_kernels()
        yield whole_view(Generation.open(folder / "stored")), folder


def inspect(path: Path, option: ReaderPairs = None, as_json: AsJson = False) -> None:
    """Report on a dataset: its format, alignment, counts, returns, columns and warnings."""
    from pydantic_core import to_json

    from ..sampling.statistics import compute_statistics

    with _imported(path, option) as (view, _):
        records = view.table.episodes
        report = {"name": default_name(path), **view.generation.describe(view.commit)}
        report["episode_ends"] = {
            "terminated": int(records["terminated"].sum()),
            "truncated": int(records["truncated"].sum()),
            "unfinished": int((~records["terminated"] & ~records["truncated"]).sum()),
            "with_final_observation": int(records["has_final"].sum()),
        }
        report["statistics"] = compute_statistics(view.table, view.commit.action_size)
    print(to_json(report, indent=2, inf_nan_mode="null").decode() if as_json else _in_words(report))


def _in_words(report: dict[str, Any]) -> str:
    statistics = report["statistics"]

    def summary(name: str) -> str:
        return ", ".join(f"{key} {statistics[name][key]:.6g}" for key in ("mean", "std", "min", "max"))

    ends = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in report["episode_ends"].items())
    facts = [
        ("format", report["format"]),
        ("alignment", report["alignment"]),
        ("episodes", f"{report['total_episodes']:,} ({ends})"),
        ("steps", report["total_steps"]),
        ("transitions", report["total_transitions"]),
        (
            "actions",
            f"{'discrete' if report['discrete_action'] else 'continuous'}, size {report['action_size']}",
        ),
        ("returns", summary("return")),
        ("lengths", summary("length")),
        ("rewards", summary("reward")),
        ("size", format_size(report["nbytes"])),
        ("fingerprint", report["fingerprint"]),
        *((f"split {name}", f"{count:,} episodes") for name, count in report["splits"].items()),
    ]
    columns = sorted(report["columns"].items(), key=lambda item: not in_branch(item[0], "observations"))
    sections: dict[str, list[Any]] = {
        report["name"]: facts,
        "Columns": [(name, column["dtype"], column["shape"]) for name, column in columns],
        "Attributes": [
            (key, f"{json.dumps(value, ensure_ascii=False):.100}")
            for key, value in report["attributes"].items()
        ],
    }
    parts = [f"{title}\n{format_table(rows, '  ')}" for title, rows in sections.items() if rows]
    warnings = [
        f"  {warning['code']} ({warning['count']:,}): {printable(warning['message'])}"
        + (
            "\n    rows "
            f"{', '.join(map(str, warning['rows']))}{', ...' * (warning['count'] > len(warning['rows']))}"
            if warning["rows"]
            else ""
        )
        for warning in report["warnings"]
    ]
    return "\n\n".join([*parts, "\n".join(["Warnings", *warnings]) if warnings else "No warnings"])


def convert(
    source: Path,
    destination: Path,
    to: Annotated[str, typer.Option(help=FORMAT_HELP)],
    option: ReaderPairs = None,
    lossy: Lossy = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a dataset in another format."""
    from .. import formats
    from ..datasets.transfers import source_of

    def check_free(path: Path) -> None:
        if path.exists() and not overwrite:
            raise AlreadyExists(f"{path} exists; choose another path or give --overwrite")

    formats.file_suffix(to)  # refuses an unknown format before the import
    check_free(destination)
    if not destination.parent.is_dir():
        raise InvalidRequest(f"the folder {destination.parent} does not exist")
    with _imported(source, option, destination.parent) as (view, scratch):
        (scratch / "out").mkdir()
        written = formats.write(source_of(view), scratch / "out" / destination.name, to, lossy=lossy)
        for path in written:
            check_free(destination.parent / path.name)
        for path in written:
            put_in_place(path, destination.parent / path.name)
            print(destination.parent / path.name)
        for warning in view.commit.warnings:
            print(printable(f"warning: {warning['code']} ({warning['count']:,}): {warning['message']}"))


def verify(
    names: Annotated[
        list[str] | None, typer.Argument(help="Datasets and buffers. By default everything that is stored.")
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(help="By default the one that `serve` would use.")] = None,
    config: Annotated[Path | None, typer.Option(help="The server's TOML file of settings.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check stored rows against their fingerprints, and buffers against their checksums.

    A server may be running meanwhile. The exit status is 1 if anything is damaged.
    """
    from ..runtime.settings import load_settings
    from ..runtime.verification import findings

    # Nothing listens, so the settings need no token whatever their host.
    flags: dict[str, Any] = {"no_auth": True} | ({"data_dir": data_dir} if data_dir else {})
    root, found = load_settings(flags, config).data_dir, []
    for finding in findings(root, names or []):
        found.append(finding)
        if not as_json:
            line = f"{finding['kind']} {finding['name']}: {finding['cause'] or finding['state']}"
            print(printable(line), flush=True)
    if as_json or not found:
        print(json.dumps(found, indent=2) if as_json else f"{root} holds no datasets or buffers")
    if any(finding["state"] in ("damaged", "unreadable") for finding in found):
        raise typer.Exit(1)
