"""The command-line interface."""

import signal
import sys
from _thread import interrupt_main
from threading import Timer
from typing import NoReturn

from evocnn.errors import EvocnnError, InputError
from evocnn.units import escape_control_characters


def main() -> None:
    # The terminal's encoding may be unable to represent a class name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Treat preemption as Ctrl-C.
    sys.unraisablehook = _reraise_interrupt
    try:
        from evocnn.cli.commands import app

        app(prog_name="evocnn")
    except KeyboardInterrupt:
        sys.exit(130)
    except InputError as error:
        _exit_with_error(str(error), 2)
    except EvocnnError as error:
        _exit_with_error(str(error), 1)
    except OSError as error:
        suffix = f": {error.filename}" if error.filename else ""
        _exit_with_error(f"{error.strerror or error}{suffix}.", 1)


def _reraise_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python discards an interrupt raised in a finalizer or in JAX's garbage collection hook."""
    if unraisable.exc_type is KeyboardInterrupt:
        Timer(0.01, interrupt_main, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(unraisable)


def _exit_with_error(message: str, status: int) -> NoReturn:
    print(f"Error: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(status)
