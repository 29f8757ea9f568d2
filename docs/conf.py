"""Builds the manual and the reference as a searchable site: `sphinx-build -W docs site`."""

project = html_title = "ensemble_kit"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
templates_path = ["templates"]
exclude_patterns = ["templates"]
default_role = "code"
myst_heading_anchors = 3  # So that a link to a heading is checked too.
autodoc_typehints = "none"
numpydoc_show_class_members = False
autosummary_ignore_module_all = False


def setup(app):
    """scikit-learn's methods for metadata routing have docstrings that link into its own manual."""
    app.connect(
        "autodoc-skip-member",
        lambda app, what, name, *_: name.endswith(("_request", "metadata_routing")) or None,
    )
