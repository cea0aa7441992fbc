"""Objects in S3 and in Google Cloud Storage, through fsspec."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from replayserve._urls import scheme_of

from .files import Body, Changed, Listing, RemoteFile

_BLOCK_BYTES = 8 << 20
_ANSWER_SECONDS = 20  # the libraries would retry a host that is out of reach for minutes
_UNCACHED = {"skip_instance_cache": True, "use_listings_cache": False}


def list_files(url: str) -> Listing:
    path = url.partition("://")[2].rstrip("/")
    if scheme_of(url) != "s3":
        # The package's default class also calls a gRPC service, which ignores the endpoint's settings.
        from gcsfs.core import GCSFileSystem

        return _list(
            GCSFileSystem(**_UNCACHED, **({"token": "anon"} if scheme_of(url) == "gcp" else {})), path
        )
    import s3fs
    from botocore.exceptions import NoCredentialsError

    try:
        return _list(s3fs.S3FileSystem(**_UNCACHED), path)
    except NoCredentialsError:  # a public bucket needs none
        return _list(s3fs.S3FileSystem(anon=True, **_UNCACHED), path)


def _list(bucket: Any, path: str) -> Listing:
    try:
        info = bucket.info(path, timeout=_ANSWER_SECONDS)
    except FileNotFoundError:  # its message is only the path
        raise FileNotFoundError("there is no such bucket, object or prefix") from None
    # One object can be read without the right to list its bucket. An empty one may just mark a folder.
    if info["type"] == "file" and info["size"]:
        return [_file(bucket, "", info)]
    return [
        _file(bucket, name.removeprefix(f"{path}/"), info)
        for name, info in bucket.find(path, detail=True).items()
        if info["type"] == "file" and name != path and not name.endswith("/")  # consoles mark folders so
    ]


def _file(bucket: Any, name: str, info: dict[str, Any]) -> RemoteFile:
    path, size, version = info["name"], info["size"], _version(info)

    def blocks(start: int) -> Iterator[bytes]:
        for offset in range(start, size, _BLOCK_BYTES):
            end = min(offset + _BLOCK_BYTES, size)
            block = bucket.cat_file(path, start=offset, end=end)
            if _version(bucket.info(path)) != version or len(block) != end - offset:
                raise Changed
            yield block

    return RemoteFile(
        name, size, version, lambda start: nullcontext(Body(blocks(start), start)), bool(version)
    )


def _version(info: dict[str, Any]) -> str | None:
    return str(info.get("generation") or info.get("ETag") or "").strip('"') or None
