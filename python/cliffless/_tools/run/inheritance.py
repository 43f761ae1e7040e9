"""Passes a job on to the processes that this one starts, without a trace in `os.environ`.

A child finds our `sitecustomize` through PYTHONPATH, and its job through a variable of ours. Both
are added on the way out, and taken out again as the child starts.
"""

import _posixsubprocess
import functools
import os
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_JOB, _PATH = "_CLIFFLESS_JOB", "PYTHONPATH"
_ENVIRONMENT_IN_FORK_EXEC = 5


def take_job() -> str | None:
    """Returns its folder, and leaves the environment as the user gave it."""
    parts = os.environ.pop(_PATH, STARTUP).split(os.pathsep)
    if given := [part for part in parts if part != STARTUP]:
        os.environ[_PATH] = os.pathsep.join(given)
    return os.environ.pop(_JOB, None)


def extended(environment: Mapping[Any, Any], job: str) -> dict[str, str]:
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    return given | {_JOB: job, _PATH: os.pathsep.join(filter(None, (STARTUP, given.get(_PATH))))}


def pass_on(job: str) -> None:
    """To children that inherit the C library's environment, and to those that are given one."""
    put, unset = os.putenv, os.unsetenv

    def putenv(name: Any, value: Any, /) -> None:
        is_path = os.fsdecode(name) == _PATH
        put(name, extended({name: value}, job)[_PATH] if is_path else value)

    def unsetenv(name: Any, /) -> None:
        put(name, STARTUP) if os.fsdecode(name) == _PATH else unset(name)

    put(_JOB, job)
    putenv(_PATH, os.environ.get(_PATH, ""))
    replace_in_os("putenv", putenv)
    replace_in_os("unsetenv", unsetenv)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        replace_in_os(name, _with_mapping(getattr(os, name), job))
    fork_exec = _with_list(_posixsubprocess.fork_exec, job)
    _posixsubprocess.fork_exec = fork_exec
    vars(subprocess)["_fork_exec"] = fork_exec  # From Python 3.11 it keeps its own reference.


def replace_in_os(name: str, function: Callable[..., Any]) -> None:
    """Under a name by which pickle finds it."""
    function.__module__, function.__name__, function.__qualname__ = "os", name, name
    setattr(os, name, function)


def _with_mapping(start: Callable[..., Any], job: str) -> Callable[..., Any]:
    @functools.wraps(start)
    def start_in_job(path: Any, argv: Any, env: Any, **options: Any) -> Any:
        return start(path, argv, env if env is None else extended(env, job), **options)

    return start_in_job


def _with_list(start: Callable[..., int], job: str) -> Callable[..., int]:
    def start_in_job(*given: Any) -> int:
        arguments = list(given)
        if (entries := arguments[_ENVIRONMENT_IN_FORK_EXEC]) is not None:
            environment = extended(dict(entry.split(b"=", 1) for entry in entries), job)
            pairs = [os.fsencode("=".join(pair)) for pair in environment.items()]
            arguments[_ENVIRONMENT_IN_FORK_EXEC] = pairs
        return start(*arguments)

    return start_in_job
