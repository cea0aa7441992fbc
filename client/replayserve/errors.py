"""The one tree of errors, which the server raises and the SDK raises again on the client's side."""

import builtins


class Error(Exception):
    """The base of everything that replayserve raises. Its message names the cause and any remedy.

    Attributes:
        detail: The message.
        status: The HTTP status if a server answered, and otherwise None.
        code: The kind of error, as the `code` of a problem document has it.
        http_status: The status with which a server answers this kind of error.
    """

    code, http_status = "error", 500

    def __init__(self, detail: str, status: int | None = None, code: str | None = None):
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.code = code or self.code


class InvalidRequest(Error, ValueError):
    """An argument or an option is unknown, or has a value that cannot be used."""

    code, http_status = "invalid_request", 422


class FrameError(InvalidRequest):
    """Bytes are not a frame, or arrays cannot go into one."""


class BadFile(Error):
    """A file cannot be read as a dataset, or a stored dataset or buffer is damaged."""

    code, http_status = "bad_file", 422


class Unauthorized(Error):
    """The token is missing or wrong."""

    code, http_status = "unauthorized", 401


class Forbidden(Error):
    """The token may only read, or a server without tokens was reached under a foreign name."""

    code, http_status = "forbidden", 403


class NotFound(Error):
    """There is no such dataset, buffer, episode or route."""

    code, http_status = "not_found", 404


class Timeout(Error, builtins.TimeoutError):
    """A wait for a replay buffer ran out, or a request stalled on its way to the server.

    Attributes:
        setting: The buffer's `min_size` or `samples_per_insert`, by name, if that held the call back.
    """

    code, http_status = "timeout", 408
    setting: str | None = None


class AlreadyExists(Error):
    """The name is taken, and `overwrite` was not given."""

    code, http_status = "already_exists", 409


class ReadOnly(Error):
    """The server is read-only, or the dataset is served from a file."""

    code, http_status = "read_only", 409


class FingerprintMismatch(Error):
    """The dataset no longer has the content that a handle or a saved state refers to."""

    code, http_status = "fingerprint_mismatch", 409


class OwnedElsewhere(Error):
    """Another server on the same data folder has this replay buffer open."""

    code, http_status = "owned_elsewhere", 409


class TooLarge(Error):
    """The request or its reply is over one of the server's limits, which the message names."""

    code, http_status = "too_large", 413


class Overloaded(Error):
    """The server is busy or still loading. The SDK raises this only once its retries have run out."""

    code, http_status = "overloaded", 503


class DiskFull(Error):
    """The server's disk is full, and nothing was changed."""

    code, http_status = "disk_full", 507


class Unreachable(Error):
    """No answer came in the client's `timeout`, retries included."""

    code = "unreachable"


class Closed(Error):
    """The client, iterator or writer was closed."""

    code = "closed"


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
