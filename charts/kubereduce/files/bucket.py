#!/usr/bin/env python
"""Works on the bundled MinIO from inside its pod.

bucket ls PATH    list the objects under PATH, such as data/counts
bucket cat PATH   print an object, or the parts in a folder
bucket put PATH   store standard input
bucket seed       create the bucket `data`, with Python's language reference under books/
"""

import signal
import sys

import s3fs
import tenacity

store = s3fs.S3FileSystem()


@tenacity.retry(wait=tenacity.wait_fixed(1), stop=tenacity.stop_after_delay(120), reraise=True)
def seed():
    from pydoc_data.topics import topics

    store.makedirs("data", exist_ok=True)
    store.pipe({f"data/books/{name}.txt": text.encode() for name, text in topics.items()})


def objects(path):
    return store.find(path) or sys.exit(f"bucket: there is nothing at {path}")


signal.signal(signal.SIGPIPE, signal.SIG_DFL)
match sys.argv[1:]:
    case ["ls", path]:
        print(*objects(path), sep="\n")
    case ["cat", path]:
        for name in objects(path):
            if name == path.removeprefix("s3://") or not any(part.startswith("_") for part in name.split("/")):
                sys.stdout.buffer.write(store.cat_file(name))
    case ["put", path]:
        store.pipe_file(path, sys.stdin.buffer.read())
    case ["seed"]:
        seed()
    case _:
        sys.exit(__doc__)
