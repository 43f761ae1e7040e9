"""The causes of a slow run, one to a module."""
