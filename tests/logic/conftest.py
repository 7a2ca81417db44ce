import math
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import pytest


@pytest.fixture(scope="session")
def postgresql(out_of_reach):
    """Connect to a throwaway server. It has a Unix socket in its own folder, and no port."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([*debian, *os.get_exec_path()]))
    if initdb is None:
        out_of_reach("No PostgreSQL server is installed. On Debian: apt-get install postgresql")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root

    # Not pytest's folder, which other users cannot enter, and whose path is too long for a socket.
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "--pgdata", "data", *arguments]
            subprocess.run(command, check=True, cwd=folder, user=user)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "-N")
        options = f"-k {folder} -c listen_addresses= -c port=5432 -c fsync=off -c jit=off"
        run("pg_ctl", "start", "--log=log", f"--options={options}")
        try:
            address = {"host": folder, "port": 5432, "user": "test", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True) as connection:
                connection.execute(
                    "CREATE FUNCTION halve(x float8) RETURNS float8 RETURN x / 2;"
                    "CREATE COLLATION nocase "
                    "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
                )
                yield connection
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="session")
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        # SQLite may be built without its mathematical functions.
        functions = {"ln": math.log, "sqrt": math.sqrt, "sin": math.sin, "cos": math.cos}
        for name, function in functions.items():
            connection.create_function(name, 1, lambda x, f=function: None if x is None else f(x))
        connection.create_function("halve", 1, lambda x: x / 2)
        yield connection


@pytest.fixture(scope="session")
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("CREATE MACRO halve(x) AS x / 2")
        yield connection
