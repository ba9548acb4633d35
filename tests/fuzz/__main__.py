import argparse
import resource
import sys
import time
import traceback

from tests.fuzz.parsers import PARSERS
from tests.fuzz.search import Search

MEMORY_BYTES = 512 << 20

arguments = argparse.ArgumentParser(description="Give each parser damaged inputs, one parser after another.")
arguments.add_argument("parsers", nargs="*", help=f"any of {', '.join(PARSERS)}; by default all")
arguments.add_argument("--seconds", type=float, default=120, help="of CPU time, for each parser")
arguments.add_argument("--seed", type=int, default=1)
options = arguments.parse_args()
if unknown := set(options.parsers) - PARSERS.keys():
    arguments.error(f"there is no parser {min(unknown)!r}; there are {', '.join(PARSERS)}")

resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
faults = 0
for name in options.parsers or PARSERS:
    search, end = Search(PARSERS[name], options.seed), time.process_time() + options.seconds
    while time.process_time() < end:
        search.step()
    counts = f"{search.read:,} read, {search.refused:,} refused, {len(search.outcomes):,} kinds of value"
    print(f"{name}: {counts}, {len(search.faults)} faults", flush=True)
    for text, error in search.faults.values():
        print(f"\nThis input, of {len(text):,} characters: {text[:500]!a}")
        print(
            "".join(traceback.format_exception(error, limit=-3, chain=False))[:2000].encode(errors="replace").decode()
        )
    faults += len(search.faults)
sys.exit(faults > 0)
