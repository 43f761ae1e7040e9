"""Released names, signatures and flags last. Add to `public_surface.txt`; never take from it."""

import argparse
import importlib
import inspect
import pkgutil
from pathlib import Path

import cliffless
from cliffless import _cli


def signature(function):
    """Without annotations, which a caller cannot depend on."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if "._" not in found.name:
            yield from public_modules(importlib.import_module(found.name))


def python_surface():
    for module in public_modules(cliffless):
        names = [name for name in vars(module) if not name.startswith("_")]
        names = [name for name in names if not inspect.ismodule(getattr(module, name))]
        assert sorted(names) == sorted(module.__all__)
        for name in sorted(names):
            yield f"{module.__name__}.{name}{signature(getattr(module, name))}"


def command_surface():
    for command, (module, _) in _cli._COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"cliffless._tools.{module}").configure(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                value = " VALUE" if action.option_strings and action.nargs != 0 else ""
                yield f"cliffless {command} {flag}{value}"


def test_the_public_surface_is_the_pinned_one():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert [*python_surface(), *command_surface()] == pinned
