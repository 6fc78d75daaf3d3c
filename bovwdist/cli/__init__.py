"""The command line. Commands import what they need when they run, so `--help` stays quick."""

import atexit
import gc
import io
import signal
import sys
import warnings

import typer

from bovwdist.cli import clusters, labelling, querying, running, searching, upkeep
from bovwdist.errors import BovwError, BovwWarning, InputError
from bovwdist.text import printable
from bovwdist.version import __version__

app = typer.Typer(
    help="Classify and search images with bags of visual words, on a laptop or a cluster.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show the values of variables
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (running, labelling, searching, querying, upkeep, clusters):
    app.add_typer(module.commands)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


class _Interrupted(SystemExit):
    """Raised on SIGINT and SIGTERM. Typer would swallow a `KeyboardInterrupt`."""


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C ends the process at once
    # One stop may bring several SIGTERMs: from a queue, and from each thread of a parent that dies.
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise _Interrupted


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)


def main() -> None:
    """Run the command. The exit status is 2 for a mistake in the call, and 1 if the work could not be done."""
    # The objects that imports make live to the end. Searching them for garbage would take most of a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may lie outside the terminal's character set
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        with warnings.catch_warnings(action="always", category=BovwWarning):
            warnings.showwarning = _show_warning
            app(prog_name="bovwdist")
    except _Interrupted:
        sys.exit("Stopped. Finished work is kept, and the same command resumes.")
    except MemoryError:
        sys.exit("Error: there is too little memory. Finished work is kept, and the same command resumes.")
    except (BovwError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
