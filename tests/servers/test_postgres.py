"""The SQL export on a real PostgreSQL, which the test starts."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pg8000.native
import pytest

from support.http_environments import find_free_port
from support.sql_contract import SQL_CHECKS, run_query

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def connection():
    pg_ctl_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")) or [shutil.which("pg_ctl")]
    assert pg_ctl_paths[-1], "Install PostgreSQL: apt-get install postgresql"
    user, port = "postgres" if os.geteuid() == 0 else None, find_free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            subprocess.run([pg_ctl_paths[-1], "-D", "data", *arguments], cwd=directory, user=user, check=True)

        run_pg_ctl("initdb", "-o", "--auth=trust --username=tester --encoding=UTF8 --no-locale")
        run_pg_ctl("start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {directory}")
        try:
            with closing(pg8000.native.Connection("tester", "127.0.0.1", "postgres", port)) as database:
                yield database
        finally:
            run_pg_ctl("stop", "-m", "immediate")


@pytest.mark.parametrize("check", SQL_CHECKS.values(), ids=SQL_CHECKS)
def test_sql_export_on_postgres(connection, tmp_path, check):
    def execute_statement(statement):
        return connection.execute_simple(statement).rows

    check(lambda *arguments, **options: run_query(execute_statement, tmp_path, "postgres", *arguments, **options))
