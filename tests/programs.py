"""The outside programs that the tests start. `python -m tests.programs` installs the missing ones, if it can."""

import glob
import os
import shutil
import subprocess

import pytest

PACKAGES = {
    "initdb": "postgresql",
    "pgbouncer": "pgbouncer",
    "redis-server": "redis-server",
    "nginx": "nginx",
    "ps": "procps",
    "chromium": "chromium",
}


def find(program):
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    chosen = [os.environ["POSTGRES_BIN"]] if "POSTGRES_BIN" in os.environ else []
    return shutil.which(program, path=os.pathsep.join([*chosen, *debian, os.environ["PATH"], "/usr/sbin"]))


def require(program):
    return find(program) or pytest.skip(f"{program} is missing: sudo apt-get install {PACKAGES[program]}")


def install():
    missing = [package for program, package in PACKAGES.items() if not find(program)]
    if not missing:
        return
    if os.geteuid() or not shutil.which("apt-get"):
        print(f"Some tests will be skipped. To run them: sudo apt-get install {' '.join(missing)}")
        return
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], check=True, env=env)
    subprocess.run(["apt-get", "install", "-qq", "-y", "--no-install-recommends", *missing], check=True, env=env)


if __name__ == "__main__":
    install()
