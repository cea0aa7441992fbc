"""The files behind a URL. Each kind of host has a module, which is imported only when a URL needs it."""

import re
from importlib import import_module
from urllib.parse import unquote, urlsplit

from replayserve._urls import public_url, scheme_of
from replayserve.errors import InvalidRequest

from ...store.hashes import digest
from .files import Listing

# Each has `list_files(url) -> Listing`. `gcp://` is Minari's word for a public bucket of Google's.
_MODULES = {"http": "web", "https": "web", "hf": "hub", "s3": "buckets", "gs": "buckets", "gcp": "buckets"}
_SIGNATURE = re.compile(r"(x-amz-|x-goog-)?signature|sig", re.IGNORECASE)
# What S3, CloudFront, Google and Azure put beside a signature.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy|sig|s[eprtv]|spr|sk\w+",
    re.IGNORECASE,
)


def check_url(url: str) -> None:
    shown = public_url(url)
    if scheme_of(url) not in _MODULES:
        raise InvalidRequest(
            f"{shown} is not a kind of source that can be read; give a path, minari:ID, or a URL that starts "
            "with https://, http://, hf://, s3:// or gs://"
        )
    if _MODULES[scheme_of(url)] != "web" and not url.startswith(shown):
        raise InvalidRequest(
            f"{shown} takes no user or password in the URL; set the host's usual variables, such as HF_TOKEN "
            "or AWS_ACCESS_KEY_ID"
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.hostname and (parts.hostname, parts.port) == _host_of(shown)
    except ValueError:  # its message can quote a password
        is_valid = False
    if not is_valid:
        raise InvalidRequest(
            f"{shown} is not a valid URL; any user and password in it must be percent-encoded"
        )


def _host_of(url: str) -> tuple[str | None, int | None]:
    return urlsplit(url).hostname, urlsplit(url).port


def key_of(url: str) -> str:
    """What a URL's download is kept under. A query may choose the file, but a new signature does not."""
    if _MODULES[scheme_of(url)] != "web":
        return digest(url.rstrip("/"))
    pairs = [unquote(pair).partition("=") for pair in urlsplit(url).query.split("&") if pair]
    if any(_SIGNATURE.fullmatch(name) for name, _, _ in pairs):
        pairs = [pair for pair in pairs if not _SIGNING.fullmatch(pair[0])]
    return digest([public_url(url), pairs])


def list_files(url: str) -> Listing:
    try:
        return import_module(f"{__name__}.{_MODULES[scheme_of(url)]}").list_files(url)
    except ModuleNotFoundError as error:
        raise InvalidRequest(
            f"{public_url(url)} needs {error.name}, from replayserve's 'remote' extra; in its checkout: "
            "pip install '.[remote]'"
        ) from None
