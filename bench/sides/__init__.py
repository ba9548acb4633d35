"""Each contender's side of each measurement. `python -m bench.sides SIDE.FUNCTION ARGUMENTS` prints one result."""

BACKLOG = 100_000
SINGLES = 5000
PINGS = 510
WARM_UP = 10  # pings that open connections, and are not counted
PING_GAP = 0.01
REQUESTS = 30_000
IN_FLIGHT = 100
COMMITS = 101
