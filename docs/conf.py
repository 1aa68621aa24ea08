"""Sphinx settings. A build executes the tutorials."""

import shutil
from pathlib import Path

import scdeconv

DOCS = Path(__file__).parent

project = "scdeconv"
author = copyright = "The scdeconv developers"
release = scdeconv.__version__

extensions = ["myst_nb", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_copybutton"]
exclude_patterns = ["_build"]
html_theme = "sphinx_book_theme"
html_title = project
html_static_path = ["_static"]
html_css_files = ["tables.css"]
default_role = "literal"

autodoc_default_options = {"members": True}
autodoc_typehints = "none"  # the docstrings say what each parameter takes, in words
napoleon_google_docstring = False
# These sections hold prose and lists of slots, not a name and a type.
napoleon_custom_sections = [("Returns", "notes_style"), ("Attributes", "notes_style")]

myst_heading_anchors = 3
myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_dmath_allow_digits = myst_dmath_allow_space = False
nb_execution_mode = "force"
nb_execution_timeout = 300
nb_execution_raise_on_error = True
nb_merge_streams = True

# Sphinx reads only what is under docs/.
shutil.copytree(DOCS.parent / "tutorials", DOCS / "generated", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
for page in ("CHANGELOG", "CONTRIBUTING"):
    for source in DOCS.parent.glob(f"{page}.md"):
        (DOCS / "generated" / f"project_{page.lower()}.md").write_text(
            f"```{{include}} ../../{source.name}\n:relative-docs: docs/\n```\n"
        )
