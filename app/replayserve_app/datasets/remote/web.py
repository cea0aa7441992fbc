"""Files on a web server, and folders that it shows as index pages.

This uses requests and not fsspec's HTTP file system, which cannot tie a range to one version of a file.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from html import unescape
from itertools import chain, islice
from pathlib import PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

import requests

from replayserve._names import is_part_of_dataset

from .files import Body, Changed, Listing, Refused, RemoteFile

_TIMEOUTS = 10, 60  # seconds to connect, and seconds of silence
_CHUNK_BYTES = 1 << 16  # a cut loses the chunk that was being read
_MAX_PAGE_CHUNKS, _MAX_DEPTH = 1024, 16
_PAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)", re.I)
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_IS_PAGE = "the server sent a web page and not data, such as a login or an error; give the file's direct link"


class Web:
    def __init__(self, headers: Mapping[str, str] | None = None, auth: tuple[bytes, bytes] | None = None):
        """Credentials do not follow a redirect to another host."""
        self._session = requests.Session()
        self._session.headers.update({"Accept-Encoding": "identity", **(headers or {})})
        self._session.auth = auth  # type: ignore[assignment]
        self._session.verify = os.environ.get("SSL_CERT_FILE") or True  # huggingface_hub and the SDK heed it

    def describe(self, url: str) -> requests.Response:
        """The headers that a GET would have. Many servers refuse HEAD, and so does a signed URL."""
        with suppress(requests.ConnectionError), self._request("HEAD", url) as response:
            if response.status_code == 200:
                return response
        with self._request("GET", url) as response:
            return _checked(response)

    def is_page(self, url: str, described: requests.Response) -> bool:
        if "html" not in described.headers.get("Content-Type", ""):
            return False
        with self._request("GET", url) as response:  # some servers call every file text/html
            return next(_checked(response).iter_content(1024), b"").lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"<"

    def links_below(self, url: str) -> list[str]:
        with self._request("GET", url) as response:
            page = b"".join(islice(_checked(response).iter_content(_CHUNK_BYTES), _MAX_PAGE_CHUNKS))
        links = {urljoin(url, unescape(link)) for _, link in _LINK.findall(page.decode(errors="replace"))}
        return sorted(link for link in links if re.fullmatch(re.escape(url) + "[^/?#]+/?", link))

    @contextmanager
    def read(self, url: str, validator: tuple[str, str] | None, start: int) -> Iterator[Body]:
        """`validator` is the header that names the wanted version, and its value."""
        headers = {}
        if start:
            headers = {"Range": f"bytes={start}-"} | ({"If-Range": validator[1]} if validator else {})
        with self._request("GET", url, headers) as response:
            given = _checked(response).headers
            if validator and given.get(validator[0], validator[1]) != validator[1]:
                raise Changed
            if response.status_code != 206:
                start = 0
            elif not given.get("Content-Range", "").startswith(f"bytes {start}-") or _is_encoded(response):
                raise Changed
            shows_cuts = "Content-Length" in given or "chunked" in given.get("Transfer-Encoding", "")
            yield Body(response.iter_content(_CHUNK_BYTES), start, shows_cuts)

    def _request(self, method: str, url: str, headers: Mapping[str, str] | None = None) -> requests.Response:
        try:
            return self._session.request(method, url, headers=headers, stream=True, timeout=_TIMEOUTS)
        except requests.Timeout:
            raise TimeoutError("the server did not answer in time") from None


def list_files(url: str) -> Listing:
    parts = urlsplit(url)
    userinfo, _, host = parts.netloc.rpartition("@")
    user, _, password = userinfo.partition(":")
    web = Web(auth=(unquote(user).encode(), unquote(password).encode()) if userinfo else None)
    url = parts._replace(netloc=host, fragment="").geturl()
    described = web.describe(url)
    if not web.is_page(url, described):
        return [_file(web, "", url, described)]
    folder = url.rstrip("/") + "/"
    # A server redirects a folder to its name with a slash, which comes back percent-encoded.
    is_redirected = unquote(urlsplit(described.url).path) == unquote(urlsplit(folder).path)
    is_index = not parts.query and (url == folder or is_redirected)
    if files := is_index and list(_files_below(web, folder, folder)):
        return files
    raise Refused(_IS_PAGE)


def _files_below(web: Web, root: str, folder: str) -> Iterator[RemoteFile]:
    if folder[len(root) :].count("/") > _MAX_DEPTH:
        raise Refused(f"its folders are nested more than {_MAX_DEPTH} deep")
    for link in web.links_below(folder):
        name = unquote(link[len(root) :])
        if not is_part_of_dataset(PurePosixPath(name)):  # servers often list hidden files but refuse them
            continue
        if link.endswith("/"):
            yield from _files_below(web, root, link)
        elif not link.endswith((".html", ".htm", ".md")):
            yield _file(web, name, link, web.describe(link))


def _file(web: Web, name: str, url: str, described: requests.Response) -> RemoteFile:
    headers = described.headers
    validator = next(((key, headers[key]) for key in ("ETag", "Last-Modified") if headers.get(key)), None)
    length = headers.get("Content-Length", "")
    # Some servers answer every HEAD with a length of 0.
    size = int(length) or None if length.isdecimal() and not _is_encoded(described) else None
    can_resume = size is not None and _is_strong(headers)
    return RemoteFile(name, size, validator and validator[1], partial(_data, web, url, validator), can_resume)


@contextmanager
def _data(web: Web, url: str, validator: tuple[str, str] | None, start: int) -> Iterator[Body]:
    with web.read(url, validator, start) as body:
        first = next(body.chunks, b"")
        if not body.start and _PAGE_START.match(first):
            raise Refused(_IS_PAGE)
        body.chunks = chain([first], body.chunks)
        yield body


def _is_strong(headers: Mapping[str, str]) -> bool:
    """Whether the version stands for exact bytes. A file can change twice within the second of its date."""
    if tag := headers.get("ETag"):
        return not tag.startswith("W/")
    with suppress(KeyError, ValueError, TypeError):
        return parsedate_to_datetime(headers["Last-Modified"]) < parsedate_to_datetime(headers["Date"])
    return False


def _is_encoded(response: requests.Response) -> bool:
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _checked(response: requests.Response) -> requests.Response:
    status = response.status_code
    if status in (200, 206):
        return response
    if status in (412, 416):
        raise Changed
    cause = f"the server answered {status} {response.reason:.50}"
    if status in (404, 410):
        raise FileNotFoundError(cause)
    raise ConnectionError(cause) if status in (408, 429) or status >= 500 else Refused(cause)
