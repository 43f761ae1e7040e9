def handler() -> object:
    """A capsule for `jax.ffi.register_ffi_target`. `cliffless.jax._job` writes its attributes."""

class Entry:
    calls: int
    seconds: float
    warm_seconds: float  # Of all calls but the first, as are the next two.
    warm_span: float  # With the time since the call before.
    longest_span: float
    first_start: float  # As time.monotonic().
    threads: int
    plan: str

class Ledger:
    """Adds up the calls that the handler runs while it lives."""

    def entries(self) -> dict[str, Entry]:
        """By label."""
