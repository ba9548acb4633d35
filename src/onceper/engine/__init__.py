"""What runs jobs: the worker, the scheduler and the rules for each outcome."""
