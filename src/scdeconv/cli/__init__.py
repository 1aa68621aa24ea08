"""The command line."""

import gc
import signal
import sys
from importlib import import_module
from typing import Any

from scdeconv._version import __version__

__all__ = ["main"]


def main() -> None:
    """Run the `scdeconv` command, as the whole of this process."""
    if sys.argv[1:] == ["--version"]:  # which pipelines ask at every step, so it waits for no import
        print(f"scdeconv {__version__}")
        return
    # A cancelled job or a closed terminal cleans up as Ctrl-C does. Under nohup the hang-up stays ignored.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    # Most of a small run is imports, whose objects the garbage collector would search again and again, and at exit.
    gc.set_threshold(1_000_000)
    try:
        if not {"anndata", "dask", "xarray"} & set(sys.modules):  # no command makes anndata's lazy arrays
            sys.modules.update(dask=None, xarray=None)  # type: ignore[call-overload]
            import_module("anndata")
            del sys.modules["xarray"]  # the reader of R files imports it
        __getattr__("app")(prog_name="scdeconv")
    except KeyboardInterrupt:  # during the imports
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()


def __getattr__(name: str) -> Any:
    """Import the typer `app`, and with it the library, when it is first used."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from scdeconv.cli._commands import app

    return app
