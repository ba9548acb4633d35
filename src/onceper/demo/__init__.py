"""The weekly digest, run for real."""
