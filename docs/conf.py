"""`make docs` builds the manual and the API reference with Sphinx."""

import re

import torch_specops

project, release = "torch-specops", torch_specops.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
myst_heading_anchors = 3

autodoc_default_options = {"undoc-members": True}
autodoc_member_order = "bysource"
# An op returns several named tensors.
napoleon_custom_sections = [("Returns", "params_style")]


def setup(app):
    """A field keeps its own text: Napoleon takes all before a colon for its type, and Python's says only its number."""
    as_written = []

    def save(app, what, name, member, options, lines):
        as_written[:] = [line for line in lines if not line.startswith("Alias for field")]

    def restore(app, what, name, member, options, lines):
        if what in ("attribute", "property"):
            lines[:] = as_written

    def link_results_as_files(app, page, source):
        source[0] = re.sub(r"\]\(([./]*benchmarks/[^)#]+)[^)]*\)", r"](path:\1)", source[0])

    app.connect("source-read", link_results_as_files)
    app.connect("autodoc-process-docstring", save, priority=0)
    app.connect("autodoc-process-docstring", restore, priority=999)
