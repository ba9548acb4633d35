import importlib
import json
import sys

side, _, function = sys.argv[1].partition(".")
print(json.dumps(getattr(importlib.import_module(f"bench.sides.{side}"), function)(*sys.argv[2:])))
