"""Sphinx's settings. ``sphinx-build -W docs build/docs`` builds the manual and runs the gallery."""

import logging
import sys
from pathlib import Path

import tenskern

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))
logging.getLogger("matplotlib.animation").setLevel(logging.ERROR)  # GIFs need no ffmpeg
tenskern.set_config(compiled=False)  # Numba would compile for longer than the examples run

project = "tenskern"
author = "The tenskern developers"
version = release = tenskern.__version__

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "reference",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["scripts"]
myst_heading_anchors = 4
smartquotes = False  # an apostrophe transposes, and two hyphens start an option

default_role = "code"
add_module_names = False
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give shapes, which say more than Any
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

plot_pre_code = "import numpy as np\nfrom tenskern.plot import *"
plot_formats = [("png", 100)]
plot_html_show_formats = plot_html_show_source_link = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"^(?!.*_pretrained_)",  # that example downloads weights
    "within_subsection_order": "FileNameSortKey",
    "run_stale_examples": True,  # the library may have changed beneath them
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "remove_config_comments": True,
    "capture_repr": (),
    "min_reported_time": 3600,
    "matplotlib_animations": (True, "jshtml"),
}

html_theme = "furo"
html_title = f"tenskern {release}"
html_show_copyright = html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
