import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scdeconv import InputError, ScdeconvWarning
from scdeconv.io import read_bulk, read_reference


@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (",", ['"1,200.25"', "3.5", "40"]),
        (";", ["1.200,25", "3,5", "40"]),
        ("\t", ["1 200,25", "3,5", "40"]),
        ("\t", ["1'200.25", "3.5", "4e1"]),
    ],
)
def test_numbers_in_a_sheet_are_numbers(separator, cells, counts, save):
    rows = [("sample", "dose"), *zip(counts, cells, strict=True)]
    sheet = save("\n".join(map(separator.join, rows)), "sheet.txt")
    assert read_bulk(save(counts.to_csv()), samples=sheet).obs["dose"].tolist() == [1200.25, 3.5, 40]


def test_a_number_that_reads_both_ways_needs_decimal(counts, save):
    path, sheet = save(counts.to_csv()), save("sample\tdose\nctrl\t1,200\ndose_1\t35\ndose_2\t2,400\n", "sheet.txt")
    with pytest.raises(InputError, match=r"sheet\.txt.*decimal="):
        read_bulk(path, samples=sheet)
    assert read_bulk(path, samples=sheet, decimal=".").obs["dose"].tolist() == [1200, 35, 2400]


def test_a_word_among_numbers_is_named_unless_its_row_is_spare(counts, save):
    path, text = save(counts.to_csv()), "sample,age\n,years\nctrl,41\ndose_1,35\ndose_2,62\n"
    assert read_bulk(path, samples=save(text, "sheet.csv")).obs["age"].tolist() == [41, 35, 62]
    with pytest.warns(ScdeconvWarning, match="'age'.*'>89'"):
        read_bulk(path, samples=save(text.replace("62", ">89"), "sheet.csv"))


def test_names_that_r_respelt_still_join(counts, save):
    path = save(counts.set_axis(["X1.a", "X2.a", "b.c"], axis=1).to_csv())
    sheet = save('id,note\nb c,"two\nlines"\n2-a,y\n1-a,x\n', "sheet.csv")
    assert read_bulk(path, samples=sheet).obs["note"].tolist() == ["x", "y", "two\nlines"]


@pytest.fixture
def labelled(tmp_path):
    def labelled(names, labels):
        AnnData(np.ones((len(names), 2)), obs=pd.DataFrame(index=names)).write_h5ad(tmp_path / "cells.h5ad")
        pd.Series(labels, name="type")[::-1].to_csv(tmp_path / "labels.csv")
        return read_reference(tmp_path / "cells.h5ad", labels=tmp_path / "labels.csv").obs["cell_type"].tolist()

    return labelled


BARCODES = ["".join(letters) for letters in np.random.default_rng(0).choice(list("ACGT"), (40, 16))]


@pytest.mark.parametrize("ours", ["{}", "{}-1", "{}.1", "pbmc_{}-1"])
@pytest.mark.parametrize("theirs", ["{}", "{}-1", "lung_2_{}", "{}-1_3"])
def test_barcodes_join_whatever_is_around_them(ours, theirs, labelled):
    types = list("BT" * 20)
    assert (
        labelled(list(map(ours.format, BARCODES)), dict(zip(map(theirs.format, BARCODES), types, strict=True))) == types
    )


def test_a_barcode_that_two_libraries_share_gets_its_own_librarys_label(labelled):
    names = [f"{code}-1" for code in BARCODES[:22]] + [f"{code}-2" for code in BARCODES[18:]]
    labels = {f"lung_{code}": "B" for code in BARCODES[:22]} | {f"gut_{code}": "T" for code in BARCODES[18:]}
    assert labelled(names, labels) == ["B"] * 22 + ["T"] * 22


def test_names_are_not_joined_by_a_guess(labelled):
    for names, labels in [
        (["ctrl_rep1", "ctrl_rep2"], {"dosed_rep1": "B", "dosed_rep2": "T"}),
        (BARCODES, {f"{plate}_{code}": plate for plate in "ab" for code in BARCODES}),
        (BARCODES[:22], {f"{code}-1": "B" for code in BARCODES[20:]}),
    ]:
        with pytest.raises(InputError, match="labels="):
            labelled(names, labels)


def test_phenotype_classes_label_the_columns(counts, save):
    path = save(counts.assign(extra=1).set_axis(list("aabc"), axis=1).to_csv(sep="\t", index_label="gene"))
    labels = read_reference(path, labels=save("B cell\t1\t2\t0\t1\nT\t2\t1\t0\t2\n", "classes.txt")).obs["cell_type"]
    assert labels.astype(object).fillna("").tolist() == ["B cell", "T", "", "B cell"]
    for classes in ("B\t1\t2\t1\nT\t2\t1\t2\n", "B\t1\t1\t1\t2\nT\t2\t1\t2\t1\n"):
        with pytest.raises(InputError, match="phenotype classes"):
            read_reference(path, labels=save(classes, "classes.txt"))
