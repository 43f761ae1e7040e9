"""Python imports this as it starts in any process of a `cliffless run` job.

The interpreter may be another than ours, and may lack cliffless.
"""

import os
import sys


def _tell_of_missed_work() -> None:
    if {"torch", "jax", "onnxruntime"} & set(sys.modules):
        try:
            path = os.path.join(os.environ["_CLIFFLESS_JOB"], f"{os.getpid()}.missed")
            with open(path, "xb") as file:
                file.write(os.fsencode(sys.executable))
        except (KeyError, OSError):  # The job is over.
            return


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # The installation's own comes first, since it may be what makes cliffless importable.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
    try:
        from cliffless._tools.run import member
    except ImportError:
        import atexit

        atexit.register(_tell_of_missed_work)
    else:
        member.start()


_start()
