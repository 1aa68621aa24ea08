"""The one reader of text tables and worksheets: their rows, header and numbers, whichever program saved them."""

from scdeconv._tables.files import damage_refused, existing, open_bytes, open_text
from scdeconv._tables.numbers import MISSING, NUMBER, find_decimal, parse_numbers
from scdeconv._tables.rows import Rows, read_cells, trimmed

__all__ = ["MISSING", "NUMBER", "Rows", "find_decimal", "parse_numbers", "read_cells", "trimmed"]
__all__ += ["damage_refused", "existing", "open_bytes", "open_text"]
