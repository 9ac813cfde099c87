"""python -m benchmarks.cluster.download URL: lists a folder and fetches its files concurrently, keeping nothing."""

import sys

import s3fs

AT_ONCE = 32

if __name__ == "__main__":
    store = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": AT_ONCE})
    sizes = {path: entry["size"] for path, entry in store.find(sys.argv[1], detail=True).items()}
    # With a range, s3fs makes one request for a file rather than two.
    store.cat_ranges(list(sizes), 0, list(sizes.values()), batch_size=AT_ONCE, on_error="raise")
