"""What every family of overrides shares: dispatch, the registry and prepared calls."""
