"""Parse a file that R saved into rdata's tree of objects, converting and running nothing."""

import bz2
import gzip
import io
import lzma
import struct
import warnings
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from rdata.parser import DEFAULT_ALTREP_MAP, CharFlags, RObject, RObjectInfo, RObjectType
from rdata.parser._parser import parse_r_object_info, wrap_constructor
from rdata.parser._xdr import ParserXDR

from scdeconv._messages import InputError

MAX_FILE_BYTES = 8 * 10**9
MAX_UNPACKED_BYTES = 32 * 10**9
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_COMPRESSIONS[b"\x28\xb5"] = lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
# A package, the base namespace and an unbound value, each with a type that rdata knows and that is stored alike
_STORED_AS = {248: RObjectType.NAMESPACE.value, 250: RObjectType.BASEENV.value, 252: RObjectType.BASEENV.value}
_CALLS_WITH_ATTRIBUTES = (RObjectType.ATTRLANG.value, RObjectType.ATTRLIST.value)
_CALLS = (RObjectType.LANG.value, RObjectType.LIST.value, *_CALLS_WITH_ATTRIBUTES)
_unpack_int, _unpack_two_ints = struct.Struct(">i").unpack, struct.Struct(">ii").unpack


def parse(path: Path, if_too_large: str) -> tuple[RObject, bool]:
    """Return the file's tree, and whether it is a workspace of named objects (.rda) or one object (.rds)."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise MemoryError
        with ExitStack() as stack, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tag not implemented")  # only within functions
            file = stack.enter_context(path.open("rb"))
            for _ in range(2):  # GEO compresses files that R has compressed already
                if unpack := _COMPRESSIONS.get(file.peek(2)[:2]):
                    file = stack.enter_context(unpack(file))
            is_workspace = file.peek(2)[:2] == b"RD"
            if not file.read(7 if is_workspace else 2).endswith(b"X\n"):
                raise ValueError("it is not what saveRDS or save write, unless with ascii = TRUE")
            return _StreamParser(file).parse_all().object, is_workspace
    except MemoryError:
        limit = f"{MAX_FILE_BYTES / 1e9:g} GB, {MAX_UNPACKED_BYTES / 1e9:g} GB unpacked, or the free memory"
        raise InputError(f"{path} is too large to load whole. The limit is {limit}. {if_too_large}") from None
    except (EOFError, struct.error, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is an R file that is cut short or damaged. Copy it again.") from error
    except (OSError, ValueError, LookupError, AssertionError, RuntimeError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as an R file: {error}.") from error


class _StreamParser(ParserXDR):
    """rdata's parser, reading from a stream, with text as one array and the types of object that it lacks."""

    def __init__(self, file: Any) -> None:
        constructors = {**DEFAULT_ALTREP_MAP, b"deferred_string": _numbers_as_text, b"wrap_list": wrap_constructor}
        super().__init__(memoryview(b""), expand_altrep=True, altrep_constructor_dict=constructors)
        self.file, self._next_int, self._unpacked = file, list[int](), 0

    def parse_int(self) -> int:
        return self._next_int.pop() if self._next_int else _unpack_int(self.file.read(4))[0]

    def _parse_array_values(self, dtype: Any, length: int) -> np.ndarray:
        if length == -1:  # more than 2^31 values
            length = struct.unpack(">q", self.file.read(8))[0]
        self._unpacked += length * np.dtype(dtype).itemsize
        if self._unpacked > MAX_UNPACKED_BYTES:
            raise MemoryError
        values, step = np.empty(length, dtype), 2**18
        for start in range(0, length, step):
            piece = values[start : start + step]
            if len(stored := self.file.read(piece.nbytes)) < piece.nbytes:
                raise EOFError
            piece[:] = np.frombuffer(stored, values.dtype.newbyteorder(">"))
        return values

    def _parse_text(self) -> np.ndarray:
        read, latin1, cells = self.file.read, int(CharFlags.LATIN1) << 12, []
        for _ in range(self.parse_int()):
            flags, length = _unpack_two_ints(read(8))
            cells.append(None if length < 0 else read(length).decode("latin1" if flags & latin1 else "utf8", "replace"))
        return np.array(cells, dtype=object)

    def _parse_chain(self, flags: int, references: list) -> RObject:
        """Follow a linked list in a loop, as it may be longer than Python lets calls nest."""
        nodes = []
        while flags & 255 == RObjectType.LIST.value:
            info = parse_r_object_info(flags)
            attributes, tag = (self.parse_R_object(references) if has else None for has in (info.attributes, info.tag))
            nodes.append(RObject(info, self.parse_R_object(references), attributes, tag))
            flags = self.parse_int()
        self._next_int.append(flags)
        rest = self.parse_R_object(references)
        for node in reversed(nodes):
            node.value, rest = (node.value, rest), node
        return rest

    def _parse_bytecode(self, reference_list: Any, bytecode_rep_list: Any = None) -> Any:
        """Read past a compiled function, which rdata loses its place in if a call there has attributes."""
        self.parse_int()
        self._next_int.append(RObjectType.BCODE.value)
        n_left = 1
        while n_left:
            kind, n_left = self.parse_int(), n_left - 1
            if kind == RObjectType.BCREPDEF.value:
                _, kind = self.parse_int(), self.parse_int()
            if kind == RObjectType.BCREPREF.value:
                self.parse_int()
                continue
            for _ in range(1 + (kind in _CALLS_WITH_ATTRIBUTES)):  # the code, a constant or a tag
                self.parse_R_object(reference_list)
            n_left += self.parse_int() if kind == RObjectType.BCODE.value else 2 * (kind in _CALLS)

    def parse_R_object(self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None) -> Any:
        references, flags = [] if reference_list is None else reference_list, self.parse_int()
        kind = flags & 255
        flags = _STORED_AS.get(kind, flags)
        if kind == RObjectType.LIST.value:
            return self._parse_chain(flags, references)
        if kind not in (RObjectType.STR.value, RObjectType.RAW.value, RObjectType.WEAKREF.value):
            self._next_int.append(flags)
            return super().parse_R_object(references)
        found = RObject(parse_r_object_info(flags), None, None)
        if found.info.type is RObjectType.WEAKREF:
            references.append(found)
        else:
            found.value = self._parse_text() if found.info.type is RObjectType.STR else self._parse_array(np.uint8)
        if found.info.attributes:
            found.attributes = self.parse_R_object(references)
        return found


def _numbers_as_text(state: RObject) -> tuple[RObjectInfo, np.ndarray]:
    """Do the `as.character` that R put off."""
    numbers = np.ma.filled(state.value[0].value.astype(float), np.nan).tolist()
    cells = [f"{number:.15g}" if number == number else None for number in numbers]
    return parse_r_object_info(RObjectType.STR.value), np.array(cells, dtype=object)
