import csv
import gzip
import re

import numpy as np
import pandas as pd
import pytest

from scdeconv import InputError
from scdeconv._tables import rows
from scdeconv.io import _text, read_bulk, read_signature

SAVED = {
    "tabs": lambda t: t.to_csv(sep="\t"),
    "pipes": lambda t: t.to_csv(sep="|"),
    "aligned": lambda t: t.to_string(float_format="%.2f"),
    "decimal commas": lambda t: t.to_csv(sep=";", decimal=","),
    "decimal commas between tabs": lambda t: t.to_csv(sep="\t", decimal=","),
    "quoted decimal commas": lambda t: t.to_csv(decimal=","),
    "thousands": lambda t: t.to_csv(float_format=lambda x: f"{x:,.2f}"),
    "all quoted": lambda t: t.to_csv(quoting=csv.QUOTE_ALL),
    "no corner": lambda t: t.to_csv(index_label=False),
    "CRLF": lambda t: t.to_csv(lineterminator="\r\n"),
    "CR": lambda t: t.to_csv(lineterminator="\r"),
    "byte-order mark": lambda t: "\ufeff" + t.to_csv(index_label="gene"),
    "title": lambda t: "Table 2: expression; all genes\n\n" + t.to_csv(),
    "empty rows": lambda t: t.to_csv(lineterminator="\n\n  \n"),
    "spaces": lambda t: t.to_csv(lineterminator=" \n").replace(",", " , "),
    "trailing separator": lambda t: t.to_csv().replace("\n", ",\n"),
    "no last line end": lambda t: t.to_csv().rstrip(),
}


@pytest.mark.parametrize("read", [read_bulk, read_signature])
@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize("way", SAVED)
def test_another_way_of_saving_gives_the_same_table(way, n_columns, read, counts, save):
    table = counts.iloc[:, :n_columns] / 4
    result = read(save(SAVED[way](table)))
    assert (list(result.var_names), list(result.obs_names)) == (list(table.index), list(table.columns))
    np.testing.assert_allclose(result.X, table.T)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("gene,a,b\n", "no rows"),
        ("gene,a,a\nCD4,1,2\n", "same sample: 'a'"),
        ("gene,a,,c\nCD4,1,2,3\n", "Column 3"),
        ("gene,a\nCD4,1,2\nLYZ,3,4\n", "lacks a column's name"),
        ("gene,b\n1.5,2\n2.5,3\n", "column of gene names"),
        ("gene,a\n,1\n,2\n", "column of gene names"),
        ("gene,sample,count\nCD4,a,1\nLYZ,a,2\nCD4,b,3\nLYZ,b,4\n", "Pivot"),
        ("sample,gene,TPM\na,CD4,1\na,LYZ,2\nb,CD4,3\nb,LYZ,4\n", "Pivot"),
        ("CD4,1,2\nLYZ,3,4\n", "no header"),
        ("gene,a,b\nCD4,1,2\nLYZ,3\nTP53,5,6\n", "'LYZ' on line 3"),
        ("gene,a,b\nCD4,1,2,9\nLYZ,3,4\nTP53,5,6\n", "'CD4' on line 2"),
        ("gene,a,b\nCD4,1,2\nLYZ,3,low\n", "'LYZ' has 'low' in column 'b'"),
        ("gene,a,b\nCD4,1,2\nLYZ,3,inf\n", "'LYZ' has 'inf' in column 'b'"),
        ("gene,a,b\nCD4,1,2 TPM\nLYZ,3,4 TPM\n", "'2 TPM' in column 'b'"),
        ('gene,a\nCD4,1\n"LYZ,3\nCD8A,2\nTP53",5\n', "quote"),
        ("gene;a\nCD4;1.234\nLYZ;856\n", "decimal="),
        ("gene\ta\nCD4\t1,234\nLYZ\t856\n", "decimal="),
        ("#1.2\n3\t1\nName\tDescription\ta\nCD4\tna\t1\nLYZ\tna\t2\n", "declares"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(text, cause, save):
    with pytest.raises(InputError, match=cause):
        read_bulk(save(text))


def test_decimal_settles_a_number_that_reads_both_ways(save):
    path = save("gene;a\nCD4;1.234\nLYZ;856\n")
    assert read_bulk(path, decimal=",").X.tolist() == [[1234, 856]]
    assert read_bulk(path, decimal=".").X.tolist() == [[1.234, 856]]


def test_unreadable_files_are_refused(tmp_path, counts):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(counts.to_csv().encode())[:-20])
    (tmp_path / "wide.csv").write_bytes(counts.to_csv().encode("utf-16"))
    (tmp_path / "text.xlsx").write_text("gene,a")
    (tmp_path / "text.h5ad").write_text("gene,a")
    for name in ("cut.csv.gz", "wide.csv", "text.xlsx", "text.h5ad", "absent.csv"):
        with pytest.raises(InputError, match=name):
            read_bulk(tmp_path / name)


def test_thousands_among_a_worksheets_numbers_are_not_taken_for_decimals(tmp_path):
    pd.DataFrame({"a": [856, "1.234"]}, ["CD4", "LYZ"]).to_excel(tmp_path / "a.xlsx", index_label="gene")
    with pytest.raises(InputError, match="decimal="):
        read_bulk(tmp_path / "a.xlsx")
    assert read_bulk(tmp_path / "a.xlsx", decimal=",").X.tolist() == [[856, 1234]]


def test_names_stay_text_and_gaps_stay_missing(save):
    bulk = read_bulk(save("gene,007,NA\nNA,1,\n007,NA,2\n1-Mar,null,3\n"))
    assert (list(bulk.obs_names), list(bulk.var_names)) == (["007", "NA"], ["NA", "007", "1-Mar"])
    np.testing.assert_array_equal(bulk.X, [[1, np.nan, np.nan], [np.nan, 2, 3]])
    assert bulk.uns["read"]["damaged"] == "'1-Mar'"


def test_a_sample_is_not_taken_for_a_comment_or_a_coordinate(save):
    assert list(read_bulk(save("# note\nsample,CD4,LYZ\n#1,1,2\n# note\n#2,3,4\n")).obs_names) == ["#1", "#2"]
    assert list(read_bulk(save("gene,Start,End,Length\nCD4,1,2,900\n")).obs_names) == ["Start", "End"]


def test_chunks_add_up_and_a_late_fault_is_named(save, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(_text, "_VALUES_PER_SLAB", 100)
    table = pd.DataFrame(np.random.default_rng(0).random((700, 2)), [f"gene{i}" for i in range(700)], ["a", "b"])
    np.testing.assert_allclose(read_bulk(save(table.to_csv())).X, table.T)
    for row in (550, 599, 600, 601, 699):
        with pytest.raises(InputError, match=f"'gene{row}'"):
            read_bulk(save(table.to_csv().replace(f"gene{row},", f"gene{row},5,")))


def mangle(lines, separator, rng):
    row = rng.integers(len(lines))
    cells = lines[row].split(separator)
    at = rng.integers(len(cells))
    fault = rng.choice(["cut", "short", "long", "text", "repeat"])
    if fault == "cut":
        return fault, "\n".join([*lines[:row], lines[row][: rng.integers(len(lines[row]))]])
    if fault == "short":
        del cells[at]
    elif fault == "long":
        cells.insert(at, "77")
    elif fault == "text":
        cells[at] += rng.choice(["x", "%", " kb", '"', "..", "e"])
    else:
        cells[at] = cells[at - 1] if row == 0 else lines[row - 1].split(separator)[at]
    return fault, "\n".join([*lines[:row], separator.join(cells), *lines[row + 1 :]]) + "\n"


def test_a_mangled_table_is_read_right_or_refused_at_its_row_or_column(counts, save):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        separator = rng.choice([",", "\t", ";"])
        fault, text = mangle((counts / 4).to_csv(sep=separator, index_label="gene").splitlines(), separator, rng)
        try:
            table = read_bulk(save(text)).to_df().T
        except InputError as error:
            outcomes.append("refused")
            message = str(error)
        else:
            outcomes.append("read")
            message = None
        if message:
            assert re.search(r"(?i)\b(row|column)s?\b", message), text
            continue
        # Only the spoilt cell can differ, where nothing could show it: cut short, or a copy of the one above.
        known = table.loc[table.index.isin(counts.index), table.columns.isin(counts.columns)]
        wrong = ((known != counts.reindex_like(known) / 4) & known.notna()).to_numpy().sum()
        assert wrong <= (fault in ("cut", "repeat")), text
        assert fault == "cut" or table.shape == counts.shape, text
    assert min(outcomes.count("read"), outcomes.count("refused")) > 50
