"""Keeps credentials out of statuses, Events, logs and errors."""

import os
import re

_USER_INFO = re.compile(r"(?<=://)[^/\s'\"]*@")
_SIGNED_QUERY = re.compile(
    r"([?&;][\w-]{0,40}(?:signature|credential|token|secret|password|key|sig)[\w-]{0,40}=)[^&\s'\"]+", re.I
)
_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT|API)_KEY|CONNECTION_STRING")
_SHORTEST_SECRET = 8  # hiding shorter values would mangle ordinary words


def redact(text: str) -> str:
    """Hides the credentials inside URLs, and the values of this process's secret variables."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return _SIGNED_QUERY.sub(r"\1***", _USER_INFO.sub("***@", text))
