"""The one reader of text tables and worksheets: their rows, header and numbers, whichever program saved them."""

from scdeconv._tables.files import existing as existing
from scdeconv._tables.files import open_text as open_text
from scdeconv._tables.files import opener as opener
from scdeconv._tables.numbers import MISSING as MISSING
from scdeconv._tables.numbers import NUMBER as NUMBER
from scdeconv._tables.numbers import find_decimal as find_decimal
from scdeconv._tables.numbers import parse_numbers as parse_numbers
from scdeconv._tables.rows import Rows as Rows
from scdeconv._tables.rows import read_cells as read_cells
from scdeconv._tables.rows import trimmed as trimmed
from scdeconv._tables.values import Values as Values
