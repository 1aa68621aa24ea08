import pytest

from scdeconv.cli._wording import reword

OPTIONS = {"scale", "reference_scale", "tissue_key", "unknown", "n_jobs"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set scale='log2' (or scale=).", "Set --scale 'log2' (or --scale)."),
        ("Use tissue_key=None, or unknown=True.", "Use --tissue-key none, or --unknown."),
        ("n_jobs=-3 is too few", "--n-jobs -3 is too few"),
        ("The bulk's genes and the cells' names need scale=", "The bulk's genes and the cells' names need --scale"),
    ],
)
def test_arguments_become_options(message, expected):
    assert reword(message, OPTIONS) == expected


@pytest.mark.parametrize("message", ["No row for 'dose scale=2'.", "data/scale=2/counts.tsv is empty.", "Set level=1."])
def test_names_paths_and_other_arguments_stay(message):
    assert reword(message, OPTIONS) == message


def test_the_subject_picks_its_own_option():
    assert reword("scale= or tissue_key=", OPTIONS, "reference") == "--reference-scale or --tissue-key"
