"""`make demo` and `make cluster-demo`: examples/wordcount.yaml on the text of Python's language reference."""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

ROOT = Path(__file__).resolve().parents[2]
MANIFEST = "examples/wordcount.yaml"


def show(*command: object, **options) -> str:
    words = [str(word) for word in command]
    print(f"\n$ {shlex.join([Path(words[0]).name, *words[1:]])}", flush=True)
    done = subprocess.run(words, cwd=ROOT, text=True, **options)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def print_top_words(tsv: str) -> None:
    counts = [(int(count), word) for word, count in (line.split("\t") for line in tsv.splitlines())]
    print(f"\n{sum(count for count, _ in counts):,} words, {len(counts):,} of them distinct. The most common:")
    for count, word in sorted(counts, reverse=True)[:10]:
        print(f"{count:>9,}  {word}")


def on_this_machine() -> None:
    with tempfile.TemporaryDirectory(prefix="kubereduce-demo-") as folder:
        books, counts = Path(folder, "books"), Path(folder, "counts")
        books.mkdir()
        for name, text in topics.items():
            (books / f"{name}.txt").write_text(text, encoding="utf-8")
        show(Path(sys.executable).with_name("kubereduce"), "run", MANIFEST, "-i", books, "-o", counts)
        print_top_words("".join(part.read_text(encoding="utf-8") for part in counts.glob("part-*")))


def on_the_cluster() -> None:
    from tests.support.cluster import Cluster, kubectl

    with Cluster.connect() as cluster:
        print("Adding the chart's MinIO to the release", flush=True)
        with cluster.release.changed(minio={"enabled": True, "image": cluster.minio_image()}):
            try:
                show("kubectl", "apply", "-f", MANIFEST)
                show("kubectl", "wait", "--for=condition=Complete", "--timeout=3m", "mrj/wordcount")
                show("kubectl", "get", "mrj,pods")
                read = ["exec", "deploy/kubereduce-minio", "--", "bucket", "cat", "data/counts"]
                print_top_words(show("kubectl", "-n", cluster.release.namespace, *read, stdout=subprocess.PIPE))
            finally:
                kubectl("delete", "--ignore-not-found", "-f", ROOT / MANIFEST)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("where", choices=["local", "cluster"])
    {"local": on_this_machine, "cluster": on_the_cluster}[parser.parse_args().where]()
