"""The status page. A host describes its jobs through a `Source`, and serves them on loopback."""

from kubereduce_operator.ui.hosting import serve, serve_in_thread
from kubereduce_operator.ui.source import MAX_LOG_LINES, LogLine, LogUnavailable, ShownJob, Source

__all__ = ["MAX_LOG_LINES", "LogLine", "LogUnavailable", "ShownJob", "Source", "serve", "serve_in_thread"]
