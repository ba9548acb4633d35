"""Makes the jobs that crons, fan-outs and rules owe."""
