"""Whatever the bytes, a reader ends in a result or an InputError. `SCDECONV_FUZZ=20000` makes the search longer."""

import os
import tracemalloc
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from scdeconv import InputError, ScdeconvWarning
from scdeconv._genes import read_gene_map
from scdeconv._tables import rows
from scdeconv.io import read_bulk, read_fractions, read_reference, read_signature
from scdeconv.io._formats import read_file
from scdeconv.io._table import Options
from scdeconv.io._text import Values

N_TRIALS = int(os.environ.get("SCDECONV_FUZZ", 200))
SEEDS = [
    "gene,a,b\nCD4,1,2\nLYZ,3.5,NA\nTP53,5,6\n",
    'Title\n\n"a" "b"\n"CD4" 1 2\n"LYZ" 3 4\n',
    ";a;b\r\nCD4;1.200,5;2\r\nLYZ;3;4\r\n",
    "#1.3\n2\t2\t1\t1\nid\tsymbol\ta\tb\nsex\tna\tf\tm\n1\tCD4\t1\t2\n2\tLYZ\t3\t4\n",
    '!Series_type\t"profiling by array"\n!Sample_title\t"x: 1"\t"y"\n"ID_REF"\t"a"\t"b"\n"1_at"\t1.5\tnull\n!end_\n',
    "N_unmapped\t1\t1\t1\nCD4\t1\t2\t3\nLYZ\t4\t5\t6\n",
    "Hybridization REF\ta\ta\ngene_id\traw_count\tRPKM\nCD4|920\t1\t2\nLYZ|4069\t3\t4\n",
    "Geneid\tChr\tStart\tEnd\tStrand\tLength\ta.bam\nCD4\t1;1\t1;5\t2;9\t+;+\t900\t7\n",
    "sample,arm,dose\na,x,1\nb,y,2.5\n",
    "B\t1\t2\nT\t2\t1\n",
]
PIECES = [
    *'\t,;| \n\r"#!.-e0\0\ufeff\u00a0\u00b2\u0663',
    "\n\n",
    '""',
    "NA",
    "inf",
    "1e999",
    "9" * 30,
    "gene",
    "TPM",
    "length",
]


def read_table(path):
    return read_file(path, Options())


def mutate(text, rng):
    for _ in range(rng.integers(1, 5)):
        start, length = rng.integers(len(text) + 1), rng.geometric(0.3) - 1
        span = text[start : start + length]
        choices = [
            "",
            span * 2,
            span * 200,
            PIECES[rng.integers(len(PIECES))],
            span + PIECES[rng.integers(len(PIECES))],
        ]
        text = text[:start] + choices[rng.integers(5)] + text[start + length :] * (rng.random() > 0.05)
    return text.encode() + b"\xff" * (rng.random() < 0.02)


def test_any_text_ends_in_a_result_or_a_refusal(save, tmp_path):
    clean, path = save(SEEDS[0]), tmp_path / "fuzzed.txt"
    readers = [read_bulk, read_reference, read_signature, read_fractions, read_gene_map]
    readers += [lambda sheet: read_bulk(clean, samples=sheet), lambda sheet: read_reference(clean, labels=sheet)]
    rng, n_read = np.random.default_rng(0), 0
    warnings.simplefilter("ignore", ScdeconvWarning)
    for trial in range(N_TRIALS):
        path.write_bytes(mutate(SEEDS[rng.integers(len(SEEDS))], rng))
        try:
            with suppress(InputError):
                readers[trial % len(readers)](path)
                n_read += 1
        except Exception as error:
            error.add_note(repr(path.read_bytes()[:500]))
            raise
    assert 0.1 < n_read / N_TRIALS < 0.9


def test_the_quick_way_reads_what_the_close_way_does(tmp_path, monkeypatch):
    rng, path = np.random.default_rng(0), tmp_path / "fuzzed.txt"

    def outcome():
        try:
            table = read_table(path)
        except InputError as error:
            return str(error)
        return table.values.tobytes() if not np.isnan(table.values).any() else str(table.values), table.rows.to_csv()

    for _ in range(N_TRIALS):
        path.write_bytes(mutate(SEEDS[rng.integers(len(SEEDS))], rng))
        quick = outcome()
        with monkeypatch.context() as patch:
            patch.setattr(Values, "_read_plain", lambda *_: None)
            assert outcome() == quick, path.read_bytes()


@pytest.mark.parametrize("decimals", [0, 2, 17])
def test_numbers_are_exactly_those_of_python(decimals, save, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 300)
    rng = np.random.default_rng(decimals)
    numbers = (rng.lognormal(5, 8, (400, 5)) * (rng.choice([-1, 1], (400, 5)) if decimals else 1)).round(decimals)
    table = (
        pd.DataFrame(np.where(rng.random(numbers.shape) < 0.01, np.nan, numbers))
        .add_prefix("s")
        .add_prefix("g", axis=0)
    )
    text = table.to_csv(na_rep="NA", float_format=None if decimals else "%.0f")
    np.testing.assert_array_equal(read_table(save(text)).values, table)


def test_a_mark_that_first_comes_late_is_judged_too(save, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 100)
    start = "gene\ta\n" + "".join(f"g{i}\t{i}\n" for i in range(400))
    assert read_table(save(f"{start}x\t1.234\ny\t2,5\n")).values[-2:, 0].tolist() == [1234, 2.5]
    with pytest.raises(InputError, match="decimal="):
        read_table(save(f"{start}x\t1.234\ny\t25\n"))


@pytest.mark.parametrize(
    "text", ["a" * 10**6, "," * 10**6, "a,1\n" + '"' * 10**6, "#\n" * 10**4, "a," * 10**5 + "\n1"], ids=range(5)
)
def test_memory_stays_in_proportion_to_a_hostile_file(text, save):
    path = save(text)
    tracemalloc.start()
    with suppress(InputError):
        read_table(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
