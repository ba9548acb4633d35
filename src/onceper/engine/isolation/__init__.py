"""`isolate=True`: runs in child processes, which can really be ended."""
