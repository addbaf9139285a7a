"""Sphinx's settings. `make docs` builds the manual from the checkout's root, so that the README is a page."""

import torch_vk

project, version = "torch-vk", torch_vk.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*"]
exclude_patterns = [".*", "build"]
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
html_theme = "furo"
