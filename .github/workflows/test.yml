name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian, as root: `make test` installs PostgreSQL, PgBouncer, Redis, nginx and Chromium. Ubuntu has Chromium only as a snap.
    container:
      image: python:${{ matrix.python }}-bookworm
      # --init reaps the orphans of the workers that the tests kill.
      options: --init --shm-size=1g
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # a test upgrades from the last release's code
      # The checkout belongs to the runner's user, and a test calls git on it.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make test test-long
