"""Throwaway servers, on loopback and a free port."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.programs import require
from tests.support import until

PASSWORD = "s3cret-Passw0rd"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="onceper-server-"))
        self.process = None
        self.user = {}
        if os.geteuid() == 0:  # PostgreSQL and PgBouncer refuse to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.folder, **self.user)
        until(lambda: self.process.poll() is not None or self.answers(), timeout=60)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self, how=signal.SIGQUIT):
        """For PostgreSQL, SIGQUIT is the immediate mode: a crash."""
        self.process.send_signal(how)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://onceper:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def answers(self):
        try:
            with psycopg.connect(self.url(), connect_timeout=2) as connection:
                return connection.execute("SELECT 1").fetchone()
        except psycopg.OperationalError:
            return False


class Postgres(Server):
    def __init__(self, **settings):
        initdb = Path(require("initdb"))
        super().__init__()
        self.binary = initdb.resolve().with_name("postgres")
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "max_connections": 200}
        self.settings |= settings
        self.numbers = itertools.count()
        options = ["-D", "data", "-U", "onceper", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *options], check=True, capture_output=True, cwd=self.folder, **self.user)

    def command(self):
        return [self.binary, "-D", "data", "-p", str(self.port), *(f"--{k}={v}" for k, v in self.settings.items())]

    def new_database(self):
        name = f"db{next(self.numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class Standby(Postgres):
    """A copy of a running server, which streams its changes until it is promoted."""

    def __init__(self, primary):
        super().__init__(fsync="off")
        shutil.rmtree(self.folder / "data")
        options = ["--dbname", primary.url(), "-D", "data", "--write-recovery-conf", "--no-sync", "--checkpoint=fast"]
        copy = self.binary.with_name("pg_basebackup")
        subprocess.run([copy, *options], check=True, capture_output=True, cwd=self.folder, **self.user)


class PgBouncer(Server):
    """In transaction mode, with few server connections, so that clients really share them."""

    def __init__(self, postgres):
        self.binary = require("pgbouncer")
        super().__init__()
        (self.folder / "users").write_text(f'"onceper" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 4\n"
            "server_round_robin = 1\nserver_login_retry = 1\nmax_client_conn = 200\n"
        )

    def command(self):
        return [self.binary, "pgbouncer.ini"]

    def stop(self, how=signal.SIGKILL):
        super().stop(how)


class Redis(Server):
    def __init__(self):
        self.binary = require("redis-server")
        super().__init__()

    def command(self):
        return [self.binary, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def stop(self, how=signal.SIGKILL):
        super().stop(how)

    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def answers(self):
        try:
            with redis.Redis.from_url(self.url()) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


class Nginx(Server):
    """A reverse proxy for a port on loopback, with the usual forwarding headers and otherwise nginx's defaults.

    With `tls`, its certificate is signed by `.authority`. `directives` are added to its one location.
    """

    def __init__(self, upstream_port, *, tls=False, directives=""):
        self.binary = require("nginx")
        super().__init__()
        self.tls = tls
        listen = f"listen 127.0.0.1:{self.port};"
        if tls:
            import trustme  # the benchmarks use this module, and do not install it

            self.authority = trustme.CA()
            certificate = self.authority.issue_cert("127.0.0.1", "localhost")
            certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "site.pem")
            listen = f"listen 127.0.0.1:{self.port} ssl; ssl_certificate site.pem; ssl_certificate_key site.pem;"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary_folders = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (self.folder / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            pid nginx.pid;
            events {{}}
            http {{
                access_log access.log;
                {temporary_folders}
                server {{
                    {listen}
                    location / {{
                        proxy_pass http://127.0.0.1:{upstream_port};
                        proxy_set_header Host $http_host;
                        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                        proxy_set_header X-Forwarded-Proto $scheme;
                        {directives}
                    }}
                }}
            }}
        """)

    def command(self):
        return [self.binary, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def stop(self, how=signal.SIGKILL):
        super().stop(how)

    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
