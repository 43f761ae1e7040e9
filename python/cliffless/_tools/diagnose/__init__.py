"""`cliffless diagnose` and `cliffless diff`: from traces to the cause of a slow run."""
