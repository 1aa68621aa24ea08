"""The library's messages, reworded for someone who typed options and not Python."""

import re
from collections.abc import Collection

_CALLS = {
    "overwrite=True (--force)": "--force",
    "Set groupby= to one of: none": "Give a table of the cells' names and types as --labels",
    "sd.get.fit(bulk)": "fit.csv",
    "Sum them with get.fractions(groups=)": "Use the sum of their fractions",
    "read it with sd.io.read_reference and run sd.tl.build_signature": "give it to `scdeconv run` as --reference",
    "Give it to sd.tl.deconvolve": "Give it to `scdeconv deconvolve` as --signature",
    "sd.tl.build_signature": "`scdeconv signature`",
    "give build_signature a column": "give a column of the reference",
    "Give a list of genes, 'markers', 'anova' or None": "Give a file with one gene a line, 'markers' or 'anova'",
    "Pass a list of the files that belong together": "Repeat --bulk for each of the files that belong together",
    "Pass the files themselves, as a list": "Repeat --bulk for each file",
}
# Quoted text is the user's own, and a path may hold "=" too.
_ARGUMENT = re.compile(r"(?<![\w=])'.*?'(?!\w)|(?<![^\s(])(?P<name>[a-z_]+)=(?P<value>'.*?'(?!\w)|[\w-]+)?")
_VALUES = {None: "", "True": "", "None": " none"}


def reword(message: str, options: Collection[str], subject: str = "") -> str:
    """Turn `name=value` into `--name value`, or into `--subject-name value` where `options` has that."""

    def as_option(match: re.Match[str]) -> str:
        for name in (f"{subject}_{match['name']}", match["name"]):
            if name in options:
                return "--" + name.replace("_", "-") + _VALUES.get(match["value"], f" {match['value']}")
        return match[0]

    for python, shell in _CALLS.items():
        message = message.replace(python, shell)
    return _ARGUMENT.sub(as_option, message)
