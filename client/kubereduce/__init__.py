"""MapReduce for Python, on Kubernetes and on a laptop."""

from kubereduce_api import __version__
from kubereduce_api.job import Context, Step

__all__ = ["Context", "Step", "__version__"]
