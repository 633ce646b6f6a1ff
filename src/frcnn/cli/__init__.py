"""The command line: parsing and printing only. Commands import the heavy parts as they run."""

import argparse
import atexit
import difflib
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from frcnn.errors import FrcnnError, needs_extra
from frcnn.garbage import skip_last_collection

COMMANDS = (
    *("detect", "train", "eval", "check", "convert", "label", "compare"),
    *("propose", "explain", "compress", "export", "serve", "doctor"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        stop = "" if message.endswith("?") else "."
        self.exit(2, f"{self.prog}: {message}{stop} See {self.prog} --help.\n")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="frcnn", description="Fast R-CNN and Faster R-CNN.", allow_abbrev=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"frcnn.cli.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=module.run, parser=command)
        module.declare(command)
    options, unknown = parser.parse_known_args(arguments)
    command = vars(options).pop("parser")
    if unknown:
        close = difflib.get_close_matches(unknown[0], command._option_string_actions, 1)
        command.error(
            f"unknown argument {unknown[0]}" + "".join(f". Did you mean {c}?" for c in close)
        )
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(skip_last_collection)
    options = _parse(arguments)
    try:
        with needs_extra():
            return vars(options).pop("run")(options) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (FrcnnError, OSError) as error:
        print(f"frcnn: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
