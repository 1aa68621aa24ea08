"""One self-contained HTML page about a deconvolution."""

from scdeconv.report._write import write

__all__ = ["write"]
