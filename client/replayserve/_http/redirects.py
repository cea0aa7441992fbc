"""Which redirects are safe to follow, and the request that follows one."""

from dataclasses import replace
from urllib.parse import urljoin

from ..errors import Error
from .address import printable, split_url
from .messages import Request

STATUSES = (301, 302, 303, 307, 308)
MOST_REDIRECTS = 5


def redirected(request: Request, status: int, location: str) -> Request:
    """Return the same request for `location`. Once it leaves its origin, it loses its token for good."""
    try:
        # Headers are read as Latin-1, and some proxies send UTF-8 in them.
        location = location.encode("latin-1").decode(errors="replace")
        address = split_url(urljoin(f"{request.origin}{request.target}", location))
    except ValueError:
        address = None
    if address is None:
        obstacle = "that is not an http or https URL without credentials"
    elif request.origin.scheme == "https" and address.origin.scheme == "http":
        obstacle = "that would leave TLS"
    elif status < 307 and request.headers.get("X-HTTP-Method-Override", request.method) != "GET":
        obstacle = f"only 307 and 308 allow a {request.method} to be repeated"
    else:
        headers = request.headers | {"Host": address.origin.authority}
        if address.origin != request.origin:
            headers.pop("Authorization", None)
        target = (address.path or "/") + (f"?{address.query}" if address.query else "")
        return replace(request, origin=address.origin, target=target, headers=headers)
    raise Error(
        f"{request.origin} redirects to {printable(location)!r} with HTTP {status}, and {obstacle}; "
        "give the Client the server's own URL",
        status,
    )
