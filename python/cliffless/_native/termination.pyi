def intercept() -> None:
    """Goes before SIGTERM's handler, which must be Python's. Until `defer`, it kills at once."""

def defer() -> None:
    """SIGTERM now reaches Python's handler, and kills the process if it still lives 20 s later."""

def wait() -> None:
    """Returns once a deferred SIGTERM has come."""
