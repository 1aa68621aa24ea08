"""The command line."""

import signal

from scdeconv.cli._commands import app

__all__ = ["app", "main"]


def main() -> None:
    """Run the `scdeconv` command."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled cluster job cleans up as Ctrl-C does
    app(prog_name="scdeconv")
