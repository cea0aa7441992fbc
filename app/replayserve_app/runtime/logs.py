"""Log lines on standard error, as text or JSON."""

import json
import logging
from datetime import datetime, timezone

from replayserve._urls import without_secrets

from ..text import printable
from .settings import Settings


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings):
        super().__init__()
        self._as_json = settings.log_json
        self._secrets = [token.get_secret_value() for token in (settings.token, settings.read_token) if token]

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": self._redacted(record.getMessage()),
        }
        for key, value in getattr(record, "request", {}).items():
            entry[key] = self._redacted(value) if isinstance(value, str) else value
        if record.exc_info:
            entry["exception"] = self._redacted(self.formatException(record.exc_info))
        if self._as_json:
            return json.dumps(entry)
        line = f"{entry['time']} {entry['level']:7} {printable(entry['message'])}"
        if "request_id" in entry:
            line += f" [{entry['request_id']}]"
        return f"{line}\n{entry['exception']}" if record.exc_info else line

    def _redacted(self, text: str) -> str:
        # Headers are never logged, but a client may have put a token in a path or a name.
        for secret in self._secrets:
            text = text.replace(secret, "[token]")
        return without_secrets(text) if "://" in text else text  # a library may log a source's whole URL


def configure_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("replayserve").setLevel(settings.log_level.upper())
