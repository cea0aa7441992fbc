"""Checks a server's URL, the token and the CA file before any request is made."""

import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ..errors import InvalidRequest

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:%-]+", re.ASCII)
# With "%" among these, what is already escaped stays as it is.
_UNESCAPED = "/%:@!$&'()*+,;=?"


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        """The value of the Host header."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Address(NamedTuple):
    """The parts of a URL, in ASCII."""

    origin: Origin
    path: str
    query: str


def split_url(url: str) -> Address | None:
    """Gives None unless this is an http or https URL without credentials.

    It raises nothing, because the parser's own errors can quote a password.
    """
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme not in _DEFAULT_PORTS or "@" in parts.netloc or not _HOST.fullmatch(host):
            return None
        if parts.netloc.endswith(":") and "@" in url:  # a password that starts with "/"
            return None
        origin = Origin(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme])
        return Address(origin, quote(parts.path, _UNESCAPED), quote(parts.query, _UNESCAPED))
    except ValueError:
        return None


def printable(url: str) -> str:
    """The URL without its credentials and its query, either of which may be secret."""
    return re.sub(r"^(\w+://)?.*@", r"\1***@", url, flags=re.DOTALL).partition("?")[0][:200]


def server_address(url: str) -> Address:
    """Reads the URL that a user gave, in which the scheme is optional."""
    if not isinstance(url, str):
        raise InvalidRequest(f"url is a {type(url).__name__}; give text, such as 'http://127.0.0.1:8000'")
    url = url.strip()
    if address := split_url(url if "://" in url else f"http://{url}"):
        return address._replace(path=address.path.rstrip("/"))
    if "@" in url:
        raise InvalidRequest(
            f"{printable(url)!r} has a user name or password, which the server does not take; "
            "leave them out, and give token= or REPLAYSERVE_TOKEN"
        )
    raise InvalidRequest(f"{printable(url)!r} is not a server's URL, such as http://127.0.0.1:8000")


def authorization(token: str | None) -> str | None:
    """Return the value of the Authorization header, if there is a token.

    Headers are written as Latin-1, so the value has one character for each byte of the token's UTF-8.
    """
    if not token:
        return None
    if not isinstance(token, str):
        raise InvalidRequest(f"token is a {type(token).__name__}; it must be text")
    if not token.strip().isprintable():
        raise InvalidRequest("the token has control characters in it")
    return f"Bearer {token.strip()}".encode().decode("latin-1")


def tls_context(verify: bool | str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(
            cafile=None if isinstance(verify, bool) else os.path.expanduser(verify)
        )
    except (OSError, ValueError) as error:
        cause = "it is not in PEM format" if isinstance(error, ssl.SSLError) else error
        raise InvalidRequest(f"verify is {verify!r}, which cannot be read as a CA file: {cause}") from error
    if verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
