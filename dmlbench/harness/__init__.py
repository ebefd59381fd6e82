"""A suite's grid of runs: planned, spread over workers, and collected."""
