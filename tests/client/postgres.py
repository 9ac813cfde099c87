"""A real PostgreSQL, holding the tables of the database example."""

import os
import pwd
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pg8000.native import Connection

from tests.support.tools import free_port, require

PASSWORD = "shop-password"
TABLES = """
    CREATE TABLE orders AS SELECT n * 3 AS id, 'customer ' || n % 37 AS customer, n * n % 1000 AS cents
        FROM generate_series(1, 3000) AS n;
    CREATE TABLE totals (customer text PRIMARY KEY, cents bigint)
"""


@contextmanager
def shop_database(host="127.0.0.1"):
    """Yields a connection, and the example's params."""
    programs = Path(require("PostgreSQL", "initdb")).resolve().parent
    port = free_port()
    # PostgreSQL will not run as root, and another user cannot enter pytest's folders.
    user = pwd.getpwnam("nobody").pw_uid if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        os.chown(folder, user or -1, -1)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "--username=shop", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale")
        with Path(folder, "data/pg_hba.conf").open("a") as rules:
            rules.write("host all shop all scram-sha-256\n")
        run("pg_ctl", "start", "--log=log", f"--options=-h {host} -p {port} -k {folder} -F")
        try:
            with Connection("shop", host, "postgres", port, PASSWORD) as database:
                database.run(TABLES)
                yield database, {"host": host, "port": str(port), "database": "postgres", "idsPerTask": "2000"}
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def totals_are_right(database):
    expected = database.run("SELECT customer, sum(cents) FROM orders GROUP BY 1 ORDER BY 1")
    return len(expected) == 37 and database.run("SELECT customer, cents FROM totals ORDER BY 1") == expected
