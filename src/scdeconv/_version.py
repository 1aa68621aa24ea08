"""The package's version, which results record."""

__version__ = "0.3.0"
