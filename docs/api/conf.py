"""Sphinx settings for the API reference, which `make docs` builds."""

project = "pyg_relkg"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
python_use_unqualified_type_names = True
napoleon_use_ivar = True
