"""What the analysis commands say, and its forms: terminal text, JSON and a self-contained page.

A command calls `set_action` in `configure`, and `report_file` before it starts work. It then
builds a `Report`, and passes that and its JSON data to `write_report`. Printing is in
`cliffless._tools.report.terminal`, which is apart because it imports Rich.
"""

from cliffless._tools.report.command import INTERRUPTED_STATUS, set_action, write_report
from cliffless._tools.report.file import ReportFile, add_report_flag, report_file
from cliffless._tools.report.finding import Finding
from cliffless._tools.report.sections import (
    Bar,
    Bars,
    Cell,
    Interval,
    Lane,
    Line,
    LinePlot,
    Notes,
    Point,
    Report,
    Roofline,
    Section,
    Table,
    Timeline,
)
from cliffless._tools.report.text import count, duration, figure, percent, plain, quantity

__all__ = [
    "INTERRUPTED_STATUS",
    "Bar",
    "Bars",
    "Cell",
    "Finding",
    "Interval",
    "Lane",
    "Line",
    "LinePlot",
    "Notes",
    "Point",
    "Report",
    "ReportFile",
    "Roofline",
    "Section",
    "Table",
    "Timeline",
    "add_report_flag",
    "count",
    "duration",
    "figure",
    "percent",
    "plain",
    "quantity",
    "report_file",
    "set_action",
    "write_report",
]
