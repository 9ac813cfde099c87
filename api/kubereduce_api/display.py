"""Text and figures as people see them, in the terminal and on the status page."""

import re

# Control characters but tab and line feed, the marks that reorder text, and the surrogates of undecodable names.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def size(amount: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if amount < 999.95 or unit == "TB":
            break
        amount /= 1000
    return f"{amount:.{0 if unit == 'B' else 1}f} {unit}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d"
    if hours or minutes:
        return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"
    return f"{round(seconds, 1):g}s"
