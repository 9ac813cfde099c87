"""python -m benchmarks.peers PEER WORKLOAD INPUT OUTPUT. The last line printed is the bytes shuffled, or null."""

import json
import sys
from importlib import import_module

if __name__ == "__main__":
    peer, workload, source, output = sys.argv[1:]
    print(json.dumps(import_module(f"benchmarks.peers.{peer}").run(workload, source, output)))
