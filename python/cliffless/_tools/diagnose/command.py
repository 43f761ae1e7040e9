"""The flags of `cliffless diagnose`."""

import argparse

from cliffless._tools.diagnose import frame, present
from cliffless._tools.diagnose.diagnosis import Diagnosis
from cliffless._tools.diagnose.roofs import named_roof
from cliffless._tools.report import set_action


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Says why a recorded run was slow. Reads PyTorch profiler traces, the xplane.pb or the log "
        "folder of TensorFlow and JAX, TensorFlow timelines, Nsight Systems' SQLite export, "
        "rocprofv3's JSON, ONNX Runtime profiles and oneDNN verbose logs, plain or gzipped. "
        "`cliffless run --trace DIR script.py` records one."
    )
    parser.add_argument(
        "traces", nargs="+", metavar="TRACE", help="a file, or a folder with one for each rank"
    )
    parser.add_argument(
        "--device",
        metavar="NAME",
        help="the roofline for convolutions, where the trace does not tell: a GPU such as a100, "
        "a TOML file as for explain, or cpu for this machine",
    )
    set_action(parser, _execute)


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    file = frame.checked_report(parser, options.report, options.traces)
    try:
        roof = None if options.device is None else named_roof(options.device)
        recording = frame.read(parser, options.traces)
        diagnosis = Diagnosis(recording.traces, roof)
    except ValueError as error:  # Also a bad CLIFFLESS_* variable, met in measuring the roofline.
        parser.error(str(error))
    data = diagnosis.to_json() | {"warnings": recording.warnings}
    title = frame.title("diagnose", options.traces)
    frame.deliver(
        parser, options.json, file, data, lambda: present.diagnosis_report(diagnosis, title)
    )
    return 0
