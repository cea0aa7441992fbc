"""Sources that are URLs or ids: telling them from paths, naming them, and showing them without secrets."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ._names import as_name, default_name

MINARI = "minari:"
_REMOTE = re.compile(rf"[a-z][a-z0-9+.-]*://|{MINARI}", re.IGNORECASE)
# A password may hold an unescaped "/", "?" or "#". It then shows as a colon that no port number follows.
_USERINFO = re.compile(r"(?:[^/?#]*|[^/?#\[:]*:(?!\d+(?:[/?#]|$)).*)@", re.DOTALL)
_SUFFIX = re.compile(r"(?<=.)\.[A-Za-z][A-Za-z0-9]{1,7}$")
_INNER_FOLDER = re.compile(r"data|replay_logs|\d+\.\d+\.\d+")


def is_remote(source: object) -> bool:
    """Whether `source` is a URL or an id. A `Path` never is, and nor is text that names an existing file."""
    return isinstance(source, str) and bool(_REMOTE.match(source)) and not os.path.lexists(source)


def scheme_of(url: str) -> str:
    return url.partition(":")[0].lower()


def public_url(url: str) -> str:
    """The URL without its user, password, query and fragment, any of which may be secret."""
    scheme, slashes, rest = url.partition("://")
    userinfo = _USERINFO.match(rest)
    return re.split("[?#]", scheme + slashes + rest[userinfo.end() if userinfo else 0 :])[0]


def without_secrets(text: str) -> str:
    """A message in which each URL is public. Libraries also quote a URL's path and query by themselves."""
    return re.sub(r"""[^\s'"]+""", lambda word: public_url(word[0]) if "/" in word[0] else word[0], text)


def source_name(source: str) -> str:
    """A dataset's name from its path, or from the text of its URL or id alone."""
    if not is_remote(source):
        return default_name(Path(source).expanduser())
    if scheme_of(source) == "minari":
        return as_name(source[len(MINARI) :])
    place = public_url(source).partition("://")[2]
    may_be_file = not place.endswith("/")
    if scheme_of(source) == "hf":
        place = re.sub(r"^(datasets|spaces)/|@(refs/(convert|pr)/)?[^/]*", "", place)
        may_be_file &= place.count("/") > 1
    parts = [unquote(part) for part in place.split("/") if part] or [""]
    if len(parts) > 1 and _INNER_FOLDER.fullmatch(parts[-1]):
        return as_name(parts[-2])
    return as_name(_SUFFIX.sub("", parts[-1]) if may_be_file and len(parts) > 1 else parts[-1])
