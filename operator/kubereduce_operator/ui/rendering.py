"""Fills the templates. Everything that goes into one is escaped."""

import re
from dataclasses import dataclass
from typing import Self

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

# Control characters, and those that reorder text, are spelled out: they are often what makes a record bad.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Page:
    """The stretch of a long list that a request's `page` asks for."""

    number: int
    last: int
    start: int
    stop: int
    total: int

    @classmethod
    def of(cls, request: web.Request, total: int, size: int) -> Self:
        asked, last = request.query.get("page", ""), max(1, -(-total // size))
        number = min(last, int(asked)) if re.fullmatch("[1-9][0-9]{0,8}", asked) else 1
        return cls(number, last, (number - 1) * size, min(total, number * size), total)


def format_size(size: float) -> str:
    units = ("B", "kB", "MB", "GB", "TB", "PB")
    power = next((power for power in range(len(units)) if size < 999.5 * 1000**power), len(units) - 1)
    scaled = size / 1000**power
    return f"{scaled:.{1 if power and scaled < 99.95 else 0}f} {units[power]}"


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{round(max(0, seconds), 2 if seconds < 1 else 1):g} s"
    whole = round(seconds)
    for size, unit, part, part_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if whole >= size:
            rest = whole % size // part
            return f"{whole // size} {unit}" + (f" {rest} {part_unit}" if rest else "")
    return f"{whole} s"


def _spell_out_invisible(value: object) -> object:
    if type(value) is str:
        return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
    return value


_templates = Environment(
    loader=PackageLoader("kubereduce_operator.ui"),
    autoescape=True,
    finalize=_spell_out_invisible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "size": format_size,
    "duration": format_duration,
    "number": "{:,}".format,
    "percent": "{:.2%}".format,
}


def render(template: str, status: int = 200, **context: object) -> web.Response:
    text = _templates.get_template(template).render(context)
    return web.Response(text=text, status=status, content_type="text/html")
