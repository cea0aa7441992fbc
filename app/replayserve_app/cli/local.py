"""Commands that need no running server: `inspect` and `convert` for files, `verify` for a data folder."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayserve._arrays.nesting import in_branch
from replayserve._http.placing import put_in_place
from replayserve._storage.paths import check_destination
from replayserve._urls import source_name
from replayserve.errors import InvalidRequest

from ..text import format_size, format_table, format_warning, parse_pairs, printable
from .arguments import FORMAT_HELP, AsJson, Lossy, Overwrite, ReaderPairs, Source, check_free

if TYPE_CHECKING:
    from ..sampling.views import View


@contextmanager
def _imported(
    source: str, pairs: list[str] | None, scratch_in: Path | None = None
) -> Iterator[tuple["View", Path, dict[str, Any]]]:
    """Import a source into a temporary store, and yield its view, a scratch folder and its mapping."""
    from ..datasets.downloads import cached
    from ..datasets.imports import store_with_progress
    from ..datasets.sources import reader_options
    from ..datasets.transfers import whole_view
    from ..formats import open_recording
    from ..store.generation import Generation

    options = reader_options(parse_pairs(pairs or ()))
    with tempfile.TemporaryDirectory(prefix=".replayserve-", dir=scratch_in) as name:
        folder = Path(name)
        (folder / "unpacked").mkdir()
        with (
            cached(str(source)) as (path, label),
            open_recording(path, options, scratch=folder / "unpacked", label=label) as recording,
        ):
            store_with_progress(folder / "stored", recording, path.name)
        from replayserve._gather.jit import compile_kernels

        compile_kernels()
        yield whole_view(Generation.open(folder / "stored")), folder, recording.mapping


def inspect(path: Source, option: ReaderPairs = None, as_json: AsJson = False) -> None:
    """Report on a dataset: its format, alignment, mapping, counts, returns, columns and warnings."""
    from pydantic_core import to_json

    from ..sampling.statistics import compute_statistics

    with _imported(path, option) as (view, _, mapping):
        records = view.table.episodes
        report = {"name": source_name(str(path)), **view.generation.describe(view.commit)}
        report["mapping"] = mapping
        report["episode_ends"] = {
            "terminated": int(records["terminated"].sum()),
            "truncated": int(records["truncated"].sum()),
            "unfinished": int((~records["terminated"] & ~records["truncated"]).sum()),
            "with_final_observation": int(records["has_final"].sum()),
        }
        report["statistics"] = compute_statistics(view.table, view.commit.action_size)
    print(to_json(report, indent=2, inf_nan_mode="null").decode() if as_json else _in_words(report))


def _in_words(report: dict[str, Any]) -> str:
    statistics, mapping = report["statistics"], report["mapping"]

    def summary(name: str) -> str:
        return ", ".join(f"{key} {statistics[name][key]:.6g}" for key in ("mean", "std", "min", "max"))

    ends = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in report["episode_ends"].items())
    action_kind = "discrete" if report["discrete_action"] else "continuous"
    facts = [
        ("format", report["format"]),
        ("alignment", report["alignment"]),
        *([("mapping", f"columns={json.dumps(mapping, ensure_ascii=False)}")] if mapping else []),
        ("episodes", f"{report['total_episodes']:,} ({ends})"),
        ("steps", report["total_steps"]),
        ("transitions", report["total_transitions"]),
        ("actions", f"{action_kind}, size {report['action_size']}"),
        *((f"action part {name}", f"actions[{a}:{b}]") for name, (a, b) in report["action_parts"].items()),
        ("returns", summary("return")),
        ("lengths", summary("length")),
        ("rewards", summary("reward")),
        ("size", format_size(report["nbytes"])),
        *([("image storage", report["image_storage"])] if report["image_storage"] else []),
        ("fingerprint", report["fingerprint"]),
        *((f"split {name}", f"{count:,} episodes") for name, count in report["splits"].items()),
    ]
    columns = sorted(report["columns"].items(), key=lambda item: not in_branch(item[0], "observations"))
    attributes = report["attributes"].items()
    sections: dict[str, list[Any]] = {
        report["name"]: facts,
        "Columns": [(name, each["dtype"], each["shape"], each.get("codec", "")) for name, each in columns],
        "Attributes": [(key, f"{json.dumps(value, ensure_ascii=False):.100}") for key, value in attributes],
    }
    parts = [f"{title}\n{format_table(rows, '  ')}" for title, rows in sections.items() if rows]
    return "\n\n".join([*parts, _warnings_in_words(report["warnings"])])


def _warnings_in_words(warnings: list[dict[str, Any]]) -> str:
    lines = ["Warnings" if warnings else "No warnings"]
    for warning in warnings:
        lines.append(f"  {format_warning(warning)}")
        if rows := warning["rows"]:
            more = ", ..." * (warning["count"] > len(rows))
            lines.append(f"    rows {', '.join(map(str, rows))}{more}")
            if any(places := warning.get("places", ())):
                cells = (f"{place['episode']}:{place['step']}" if place else "none" for place in places)
                lines.append(f"    as episode:step {', '.join(cells)}{more}")
    return "\n".join(lines)


def convert(
    source: Source,
    destination: Path,
    to: Annotated[str, typer.Option(help=FORMAT_HELP)],
    option: ReaderPairs = None,
    lossy: Lossy = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a dataset in another format."""
    from .. import formats
    from ..datasets.transfers import source_of

    formats.file_suffix(to)  # refuses an unknown format before the import
    check_destination(destination)
    check_free(destination, overwrite)
    if not (folder := destination.parent).is_dir():
        raise InvalidRequest(f"the folder {folder} does not exist")
    with _imported(source, option, folder) as (view, scratch, _):
        (scratch / "out").mkdir()
        lost: list[dict[str, Any]] = []
        target = scratch / "out" / destination.name
        written = formats.write(source_of(view), target, to, lossy=lossy, warn=lost.append)
        for path in written:
            check_free(folder / path.name, overwrite)
        for path in written:
            print(placed := put_in_place(path, folder / path.name))
            lost += placed.warnings
        for warning in view.commit.warnings:
            print("warning:", format_warning(warning))
        for warning in lost:
            print("warning:", format_warning(warning), file=sys.stderr)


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
