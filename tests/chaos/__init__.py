"""Real workers under random faults, judged by the receiver's ledger. `make chaos` runs it."""
