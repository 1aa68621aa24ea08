"""R's objects as NumPy and pandas, each converted only when it is asked for.

A Seurat object holds functions, environments and graphs, which no conversion of the whole would get past.
"""

import re
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._messages import InputError, listed
from scdeconv._tables import existing
from scdeconv.io._atomic import AnyPath

EXPORT = (
    "In R, keep the counts of some cells, and their labels:\n"
    "    counts <- SeuratObject::LayerData(SeuratObject::JoinLayers(object), 'counts')  # or assay(object, 'counts')\n"
    "    saveRDS(as(counts, 'dgCMatrix'), 'counts.rds')\n"
    "    write.csv(object[[]], 'labels.csv')  # or colData(object)\n"
    "Then read counts.rds with labels='labels.csv'."
)
_VECTORS = ("STR", "REAL", "INT", "LGL")


class RMatrix(NamedTuple):
    """A dense or sparse matrix as R has it, with the names of its rows and columns where it has any."""

    values: Any
    rows: pd.Index | None
    columns: pd.Index | None


class RValue:
    """One R object. `value[name]` is a slot or attribute (`@`), or else an element of a list or environment (`$`)."""

    def __init__(self, node: Any) -> None:
        self._node = node.referenced_object or node
        self._kind = self._node.info.type.name

    def __bool__(self) -> bool:
        """Whether it is other than NULL, which a slot holds as a symbol."""
        return self._kind not in ("NIL", "NILVALUE", "SYM")

    def __getitem__(self, name: str) -> "RValue":
        """Return a part that must be there."""
        if (found := self.get(name)) is None:
            raise InputError(f"The R object of class {listed(self.classes)} has no {name!r}.")
        return found

    def get(self, name: str, *inner: str) -> "RValue | None":
        """Return a part, or a part of that, or None if it is absent or NULL."""
        found = self._attributes.get(name) or dict(self.items()).get(name) or None
        return found.get(*inner) if found and inner else found

    @cached_property
    def _attributes(self) -> dict[str, "RValue"]:
        return dict(_pairs(self._node.attributes))

    @property
    def classes(self) -> list[str]:
        """What R's `class` says, or else the kind of value."""
        if "class" in self._attributes:
            return self._attributes["class"].vector().tolist()
        return ["matrix" if "dim" in self._attributes else "list" if self._kind == "VEC" else "vector"]

    def items(self) -> list[tuple[str, "RValue"]]:
        """Return the named elements of a list, a Bioconductor list or an environment. Others are numbered from 1."""
        if inner := self._attributes.get("listData") or self._attributes.get(".xData"):
            return inner.items()
        value = self._node.value
        if self._kind == "ENV":
            return [pair for chain in [value.frame, *(value.hash_table.value or [])] for pair in _pairs(chain)]
        if self._kind != "VEC":
            return _pairs(self._node)
        names = self._attributes["names"].vector() if "names" in self._attributes else [None] * len(value)
        return [(name or str(i + 1), RValue(item)) for i, (name, item) in enumerate(zip(names, value, strict=True))]

    def vector(self) -> Any:
        """Return a flat array, or a Categorical for a factor. NA is None in text, and NaN among numbers."""
        if self._kind == "S4" and self.classes == ["Rle"]:
            return self["values"].vector().repeat(self["lengths"].vector())
        if self._kind not in _VECTORS:
            raise InputError(f"An R object of class {listed(self.classes)} stands where a vector should.")
        values = self._node.value
        if "class" in self._attributes and "integer64" in self.classes:  # bit64 keeps its bits in doubles
            whole = np.asarray(values).view(np.int64)
            return np.where(whole == np.iinfo(np.int64).min, np.nan, whole)
        if levels := self._attributes.get("levels"):
            labels = pd.Categorical(levels.vector(), pd.Index(levels.vector(), dtype=object).dropna().unique())
            return labels.take(np.ma.filled(values, 0) - 1, allow_fill=True)
        return values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)

    def names(self, slot: str) -> pd.Index | None:
        """Return a slot of names, or None if it has none."""
        return _names(self._attributes.get(slot))

    def frame(self) -> pd.DataFrame:
        """Return a data frame, tibble or Bioconductor DataFrame."""
        if "AnnotatedDataFrame" in self.classes:
            return self["data"].frame()
        index = self.names("row.names") if "row.names" in self._attributes else self.names("rownames")
        columns = [pair for name, column in self.items() for pair in column._as_columns(name)]
        table = pd.DataFrame({i: values for i, (_, values) in enumerate(columns)}, index=index)
        return table.set_axis(pd.Index([name for name, _ in columns], dtype=object), axis=1)

    def _as_columns(self, name: str) -> list[tuple[str, Any]]:
        """Spread a matrix or a table within a table as `write.csv` does. What has no one value a row is left out."""
        if self.is_frame:
            parts = [pair for part, column in self.items() for pair in column._as_columns(part)]
        elif self._kind == "VEC":
            cells: list = [cell.vector() if cell._kind in _VECTORS else [] for _, cell in self.items()]
            return [(name, pd.Series([cell[0] for cell in cells]).to_numpy())] if set(map(len, cells)) == {1} else []
        elif self._kind in _VECTORS and self.is_matrix:
            values, _, titles = self.matrix()
            parts = [(str(i + 1) if titles is None else titles[i], column) for i, column in enumerate(values.T)]
        else:
            return [(name, self.vector())] if self._kind in _VECTORS or self.classes == ["Rle"] else []
        return [(name if len(parts) == 1 else f"{name}.{part}", values) for part, values in parts]

    @property
    def is_frame(self) -> bool:
        """Whether :meth:`frame` applies."""
        return "data.frame" in self.classes or "nrows" in self._attributes

    @property
    def is_matrix(self) -> bool:
        """Whether it is a matrix of R itself or of the Matrix package."""
        shape = self._attributes.get("Dim") or self._attributes.get("dim")
        return bool(shape and len(shape.vector()) == 2 and (self._kind != "S4" or "Dimnames" in self._attributes))

    def matrix(self) -> RMatrix:
        """Return a matrix, a matrix of the Matrix package, or the columns of numbers in a data frame."""
        if self.is_frame:
            table = self.frame().select_dtypes("number")
            rows = None if isinstance(table.index, pd.RangeIndex) else table.index
            return RMatrix(table.to_numpy(dtype=float), rows, table.columns)
        if not self.is_matrix:
            raise InputError(f"An R object of class {listed(self.classes)} stands where a matrix should.")
        is_s4 = self._kind == "S4"
        shape = tuple(self["Dim" if is_s4 else "dim"].vector().tolist())
        names = self.get("Dimnames" if is_s4 else "dimnames")
        rows, columns = [_names(side) for _, side in names.items()] if names else (None, None)
        cells = (self["x"] if is_s4 else self).vector()
        i, j, p = (slot.vector() if (slot := self.get(name)) else None for name in "ijp")
        if p is not None:
            values = (sparse.csc_matrix if j is None else sparse.csr_matrix)((cells, i if j is None else j, p), shape)
            values.check_format(full_check=True)
        else:
            values = cells.reshape(shape, order="F") if i is None else sparse.csc_matrix((cells, (i, j)), shape)
        return RMatrix(values, rows, columns)


def is_r_file(path: AnyPath) -> bool:
    """Tell R's files by their names."""
    return bool(re.search(r"\.(rds|rda|rdata|robj)(\.gz)?$", str(path), re.IGNORECASE))


def read_r(path: AnyPath) -> dict[str, RValue]:
    """Return the objects of an .rda or .RData file by their names, or that of an .rds file under the file's stem."""
    from scdeconv.io._r_parser import parse

    tree, is_workspace = parse(path := existing(path), EXPORT)
    return dict(_pairs(tree)) if is_workspace else {path.stem: RValue(tree)}


def _pairs(node: Any) -> list[tuple[str, RValue]]:
    """Walk one of R's linked lists."""
    pairs = []
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag and (node.tag.referenced_object or node.tag)
        pairs.append((symbol.value.value.decode(errors="replace") if symbol else "", RValue(node.value[0])))
        node = node.value[1]
    return pairs


def _names(value: RValue | None) -> pd.Index | None:
    """Return text or whole numbers as names. R marks a data frame without any by an NA among two numbers."""
    if value is None or value._kind not in ("STR", "INT") or not len(names := value.vector()):
        return None
    return None if names.dtype == float else pd.Index(["" if n is None else str(n) for n in names], dtype=object)
