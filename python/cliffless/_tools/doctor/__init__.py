"""`cliffless doctor`. Gatherers fill in `facts`; the checks judge those, and read nothing else."""
