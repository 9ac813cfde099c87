"""The page's routes."""

from contextlib import AbstractContextManager

from aiohttp import web

from kubereduce_operator.ui.source import Source


def make_app(source: Source, lock: AbstractContextManager[object]) -> web.Application:
    return web.Application()
