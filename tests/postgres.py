"""A scratch PostgreSQL for tests and benchmarks. Only its own directory's socket reaches it."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
HASTY = ("fsync=off", "full_page_writes=off")
"""Safe while only PostgreSQL is killed, and not the machine."""
DROP_TABLES = "DROP SCHEMA IF EXISTS pillion_hub, pillion_daemon CASCADE"
DELETE_ROWS = """DO $$ DECLARE t text; BEGIN
    FOR t IN SELECT tablename FROM pg_tables WHERE schemaname = 'pillion_hub' LOOP
        EXECUTE concat('DELETE FROM pillion_hub.', t,
            CASE t WHEN 'hub_facts' THEN $w$ WHERE name NOT LIKE '%version' $w$ END);
    END LOOP;
END $$"""


def programs():
    """The directory of initdb and the rest, in the order that scripts/provide tries."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = [os.environ["PATH"], *debian, ROOT / ".tools/postgres/bin"]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(map(str, path)))):
        raise RuntimeError("PostgreSQL is not installed. `make test` installs it.")
    return Path(initdb).resolve().parent


class Postgres:
    def __init__(self, directory, settings):
        self.bin, self.directory, self._settings = programs(), Path(directory), settings
        self.socket = self.directory / ".s.PGSQL.5432"
        self._names, self._as = itertools.count(), {"cwd": directory}
        self._spare = {False: [], True: []}
        if os.getuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(directory, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["--username=pillion", "--auth=trust", "--encoding=UTF8", "--no-locale", "-N"]
        subprocess.check_output([self.bin / "initdb", *options, "data"], **self._as)

    def url(self, database="postgres"):
        return f"postgresql://pillion@/{database}?host={self.directory}"

    def sql(self, statement, url=None):
        argv = [self.bin / "psql", "-XAtqc", statement, url or self.url()]
        return subprocess.check_output(argv, text=True, stderr=subprocess.PIPE).strip()

    @contextlib.contextmanager
    def database(self, *, keep_tables=False):
        """The URL of an empty database. Emptying one is quicker than making one.

        Args:
            keep_tables: It may have a Hub's tables, with no rows. That is quicker again.
        """
        if not (spare := self._spare[keep_tables]):
            self.sql(f"CREATE DATABASE {(name := f'scratch{next(self._names)}')}")
            spare.append(self.url(name))
        try:
            yield (url := spare.pop())
        finally:
            self.sql(DELETE_ROWS if keep_tables else DROP_TABLES, url)
            spare.append(url)

    def start(self):
        argv = [self.bin / "postgres", "-D", "data", "-k", self.directory, "-h", "", "-p", "5432"]
        log = self.directory / "log"
        with log.open("ab") as output:
            self._server = subprocess.Popen(
                [*argv, *(f"--{each}" for each in self._settings)], stderr=output, **self._as
            )
        self.pid = self._server.pid
        while subprocess.run([self.bin / "pg_isready", "-qd", self.url()]).returncode:
            assert self._server.poll() is None, log.read_text()
            time.sleep(0.02)

    def stop(self):
        """Without a checkpoint or a word to clients, so that it recovers as from a crash."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()


@contextlib.contextmanager
def running(settings=HASTY, parent="/tmp"):
    with tempfile.TemporaryDirectory(prefix="pillion-pg-", dir=parent) as directory:
        server = Postgres(directory, settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
