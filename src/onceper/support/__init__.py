"""General helpers that know nothing of jobs."""
