"""Authentication and authorisation, decided from a request's method, path and headers alone."""

import hashlib
import hmac
import ipaddress
import re
import socket
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import SecretStr

from replayserve.errors import Forbidden, Unauthorized

from ..runtime.settings import Settings, is_loopback

_PROBES = ("/healthz", "/readyz")
_READING_POST = re.compile(r"/v1/(datasets|buffers)/[^/]+/(sample|windows|prev|next|unfinished|ids|pace)")
DOWNLOAD_PATH = "/v1/download"
WRITE_REFUSAL = "this token may only read and sample; writing needs REPLAYSERVE_TOKEN"


class Access:
    def __init__(self, settings: Settings):
        self._settings = settings
        self._token, self._read_token = _digest_of(settings.token), _digest_of(settings.read_token)
        self._names = {name.strip().lower() for name in (*settings.allowed_hosts, settings.host)}
        if settings.no_auth:
            self._names.add(socket.gethostname().lower())
        self._is_own_host = lru_cache(64)(self._check_host)

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> bool:
        """Raise unless the request is allowed, and return whether its sender may write."""
        if path in _PROBES:
            return False
        if not self._settings.has_tokens:
            self._check_same_site(path, headers)
            return True
        if not path.startswith(("/v1", "/metrics")):  # pages that hold no data
            return False
        # A link's key stands in for a token. Not so in a POST that acts as a GET, whose body is read.
        if path == DOWNLOAD_PATH and method == "GET" and b"x-http-method-override" not in headers:
            return False
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        # All digests have the same length, so the time to compare them does not reveal a token's length.
        digest = hashlib.sha256(given.strip()).digest()
        may_write = hmac.compare_digest(digest, self._token)
        may_read = hmac.compare_digest(digest, self._read_token)
        if scheme.lower() != b"bearer" or not (may_write or may_read):
            raise Unauthorized(
                f"the token is {'wrong' if given else 'missing'}; send 'Authorization: Bearer <token>', "
                "or give the SDK token= or REPLAYSERVE_TOKEN"
            )
        if may_write or method in ("GET", "HEAD") or (method == "POST" and _READING_POST.fullmatch(path)):
            return may_write
        raise Forbidden(WRITE_REFUSAL)

    def _check_same_site(self, path: str, headers: dict[bytes, bytes]) -> None:
        """Keep web pages from using a visitor's browser to reach a server that has no token."""
        host = headers.get(b"host", b"localhost")
        if not self._is_own_host(host):
            raise Forbidden(
                f"the Host {host.decode('latin-1')!r:.100} is not this server's; add it to allowed_hosts, "
                "or set a token"
            )
        origin = headers.get(b"origin")
        is_other_origin = origin is not None and origin.lower().partition(b"://")[2] != host.lower()
        is_other_site = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if is_other_origin or (is_other_site and path.startswith("/v1")):
            raise Forbidden("a page from another Origin may not use a server that has no token")

    def _check_host(self, header: bytes) -> bool:
        try:
            name = urlsplit("//" + header.decode("ascii")).hostname or ""
            if is_loopback(name) or name in self._names or "*" in self._names:
                return b"@" not in header
            # DNS rebinding needs a host name, so with --no-auth any numeric address is safe to accept.
            return self._settings.no_auth and bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _digest_of(token: SecretStr | None) -> bytes:
    return hashlib.sha256(token.get_secret_value().strip().encode()).digest() if token else b""
