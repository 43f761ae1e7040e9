"""Gathers facts about PyTorch in another process, since importing it may fail, crash or hang."""

import json
import sys
from typing import Any

from cliffless._tools.doctor import probe
from cliffless._tools.doctor.child import Answer, ask
from cliffless._tools.doctor.facts import Card, Python, PyTorch

_SECONDS = 90.0  # A first import from a network drive is slow.


def read_python(seconds: float = _SECONDS) -> Python:
    return parse(ask([sys.executable, probe.__file__], seconds))


def parse(answer: Answer) -> Python:
    said: dict[str, Any] = {}
    remarks = []
    for line in filter(str.strip, answer.output.splitlines()):
        try:
            said |= json.loads(line.split(probe.MARK, 1)[1])
        except (IndexError, ValueError):
            remarks.append(line.strip())
    error = said.get("error")
    if "is_complete" not in said:
        last_words = [remark for remark in remarks if "Error" in remark][-1:] or remarks[-1:]
        error = ": ".join([f"Python {answer.failure or 'ended early'}", *last_words])
    runtimes = tuple(said.get("openmp_runtimes", ()))
    if "version" not in said:
        return Python(None, error, runtimes)
    pytorch = PyTorch(
        version=said["version"],
        threads=said["threads"],
        instruction_set=said["instruction_set"],
        cuda=said["cuda"],
        rocm=said["rocm"],
        architectures=tuple(said.get("architectures", ())),
        cards=tuple(Card(name, (major, minor)) for name, major, minor in said.get("cards", ())),
        cuda_error=said.get("cuda_error", error),
    )
    return Python(pytorch, None, runtimes)
