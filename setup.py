"""Lets Beam's `--setup_file` build the project. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
