import pytest

import scdeconv as sd
from scdeconv.cli._console import Console

OPTIONS = dict.fromkeys(("scale", "reference_scale", "tissue_key", "n_jobs", "groups", "malignant"))
FLAGS = {"unknown": False, "force": False}


def spell(message, subject=""):
    return Console(OPTIONS | FLAGS, subject=subject).spell(message)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set scale='log2' (or scale=).", "Set --scale 'log2' (or --scale)."),
        ("Use tissue_key=None, or unknown=True.", "Use --tissue-key none, or --unknown."),
        ("Use malignant=True and overwrite=True.", "Use --malignant true and --force."),
        ("n_jobs=-3 is too few", "--n-jobs -3 is too few"),
        ("The bulk's genes and the cells' names need scale=", "The bulk's genes and the cells' names need --scale"),
        ("sd.get.fit(bulk, key='x') has it; see sd.tl.calibrate.", "fit.csv has it; see `scdeconv calibrate`."),
        ("Use scale='a (b) c', or see sd.get.fit(bulk).", "Use --scale 'a (b) c', or see fit.csv."),
        ("Not 'a b' or 3' (see sd.get.fit): set groups=.", "Not 'a b' or 3' (see fit.csv): set --groups."),
    ],
)
def test_mentions_become_options_and_commands(message, expected):
    assert spell(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "No row for 'dose scale=2'.",
        "data/scale=2/counts.tsv is empty.",
        "Set level=1.",
        "No 'sd.get.fit' or sd.pl.lda.",
    ],
)
def test_names_paths_and_what_has_no_option_stay(message):
    assert spell(message) == message


def test_the_subject_picks_its_own_option():
    assert spell("scale= or tissue_key=", "reference") == "--reference-scale or --tissue-key"


def test_an_error_carries_its_arguments(cells):
    with pytest.raises(sd.InputError) as caught:
        sd.tl.build_signature(cells, groupby="dose scale=2")
    assert caught.value.arguments == ("groupby",)
