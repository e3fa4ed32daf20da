"""The process around the commands: its logging, its signals and its exit status."""

import io
import logging
import signal
import sys
import warnings

import typer

from imgpca.batch.records import explain
from imgpca.cli import output
from imgpca.cli.commands import app
from imgpca.errors import ImgpcaError, OptionError


def run(arguments: list[str] | None = None) -> int:
    """The exit status: 0 if nothing failed, 1 if an input did, 2 for wrong usage.

    With None, typer reads `sys.argv`. Only then does it expand wildcards on Windows, whose shells
    leave that to the program.
    """
    if not (sys.argv[1:] if arguments is None else arguments):
        arguments = ["--help"]
    try:
        return int(app(arguments, "imgpca", standalone_mode=False))
    except typer.TyperException as error:
        output.complain(f"{error.format_message().rstrip('.')}; see --help")
        return 2
    except (ImgpcaError, OSError) as error:
        output.complain(explain(error))
        return 2 if isinstance(error, OptionError) else 1


def main() -> None:
    # Decoders log their own version of errors that we report.
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module="PIL|tifffile")
    # As an exception, being told to end also removes the file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run())
