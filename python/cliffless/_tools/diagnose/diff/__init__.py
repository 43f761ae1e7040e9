"""`cliffless diff`: why one run was slower than another."""
