"""How our code says that a call is left to the framework."""


class Declined(Exception):
    """`detail` is added to the error, should the framework raise one."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.verdict = reason, detail


def degenerate(detail: str = "") -> Declined:
    """For a call that is invalid to us, and that the framework may accept or reject."""
    return Declined("degenerate shapes or arguments", detail)
