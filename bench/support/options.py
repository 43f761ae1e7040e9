"""The flags that the benchmarks share."""

import argparse
import re


def make_parser(description: str, only: str = "", rounds: int = 0) -> argparse.ArgumentParser:
    """`only` says where --only looks, and `rounds` is the default of --rounds, for those wanted."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if only:
        parser.add_argument(
            "--only", type=_regex, default="", metavar="REGEX", help=f"searched for in {only}"
        )
    if rounds:
        parser.add_argument("--rounds", type=positive, default=rounds)
    return parser


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
    return text
