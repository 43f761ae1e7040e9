"""Gathers the NVIDIA driver's account of itself and its cards."""

import re
import shutil
from collections.abc import Sequence

from cliffless._tools.doctor.child import ask
from cliffless._tools.doctor.facts import Card, Nvidia

_SECONDS = 15.0  # Without persistence mode, it first wakes every card.
_WSL_PROGRAM = "/usr/lib/wsl/lib/nvidia-smi"  # Not always on the PATH.

# The name is last, in case it holds a comma.
_FIELDS = (
    "driver_version",
    "compute_cap",
    "driver_model.current",
    "clocks_event_reasons.active",
    "name",
)
_FORMER_NAMES = {"clocks_event_reasons.active": "clocks_throttle_reasons.active"}
# From nvml.h. Idling and the software power cap are left out: healthy cards report them.
_SLOWDOWNS = {
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


def read_nvidia(seconds: float = _SECONDS) -> Nvidia:
    program = shutil.which("nvidia-smi") or shutil.which(_WSL_PROGRAM)
    if program is None:
        return Nvidia()
    fields = list(_FIELDS)
    while True:
        query = [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
        output, failure = ask(query, seconds)
        unknown = re.search(r'Field "(.+?)" is not a valid field', output)
        if unknown is None or unknown[1] not in fields[1:-1]:
            break
        # An older driver refuses the whole query.
        place = fields.index(unknown[1])
        fields[place : place + 1] = filter(None, [_FORMER_NAMES.get(unknown[1])])
    return parse(fields, output, failure)


def parse(fields: Sequence[str], output: str, failure: str | None) -> Nvidia:
    driver, cards, remarks = None, [], []
    for line in filter(str.strip, output.splitlines()):
        values = [value.strip() for value in line.split(",", len(fields) - 1)]
        if len(values) == len(fields) and re.fullmatch(r"\d+(\.\d+)+", values[0]):
            driver = values[0]
            cards.append(_card(dict(zip(fields, values, strict=True))))
        else:
            remarks.append(line.strip())
    if cards and failure is None:
        return Nvidia(driver, tuple(cards))
    said = f": {remarks[0]}" if remarks else ""
    return Nvidia(driver, tuple(cards), f"nvidia-smi {failure or 'listed no card'}{said}")


def _card(row: dict[str, str]) -> Card:
    """Any value may be "[N/A]" or "[Not Supported]"."""
    capability = re.fullmatch(r"(\d+)\.(\d+)", row.get("compute_cap", ""))
    model = row.get("driver_model.current", "")
    mask = next((value for field, value in row.items() if field.startswith("clocks_")), "")
    reasons = int(mask, 16) if re.fullmatch("0x[0-9a-fA-F]+", mask) else 0
    return Card(
        name=row["name"],
        capability=(int(capability[1]), int(capability[2])) if capability else None,
        driver_model=model if model.isalpha() else None,
        slowdowns=tuple(name for bit, name in _SLOWDOWNS.items() if reasons & bit),
    )
