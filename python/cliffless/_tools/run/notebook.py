"""`%load_ext cliffless` and `%%cliffless`, for IPython and Jupyter."""

import argparse
import ast
import shlex
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.display import display

from cliffless._tools.report import add_report_flag, report_file
from cliffless._tools.run.block import profiling
from cliffless._tools.run.frameworks import Frameworks

_frameworks: Frameworks | None = None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"%%cliffless: {message}")


def load(shell: Any) -> None:
    global _frameworks
    _frameworks = _frameworks or Frameworks()

    def cliffless(line: str, cell: str) -> Any:
        """%%cliffless [--compare] [--check] [--report FILE]: runs a cell, and shows its summary."""
        return _profile_cell(shell, line, cell)

    shell.register_magic_function(cliffless, "cell")


def unload(shell: Any) -> None:
    global _frameworks
    shell.magics_manager.magics["cell"].pop("cliffless", None)
    if _frameworks is not None:
        _frameworks.restore()
    _frameworks = None


def _profile_cell(shell: Any, line: str, cell: str) -> Any:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--check", action="store_true")
    add_report_flag(parser)
    try:
        options = parser.parse_args(shlex.split(line))
    except ValueError as error:
        parser.error(str(error))
    report = report_file(parser, options.report)
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source)  # Lets a traceback show the cell's lines.
    tree = shell.transform_ast(ast.parse(source, name))
    # The cell's value is that of its last line, as without us.
    last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    with profiling(options.compare, options.check) as result:
        exec(shell.compile(tree, name, "exec"), shell.user_ns)
        value = last and eval(shell.compile(ast.Expression(last), name, "eval"), shell.user_ns)
    display(result)
    if report is not None:
        result.save(report.path)
    return None if shell.displayhook.semicolon_at_end_of_expression(source) else value
