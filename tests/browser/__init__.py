"""Tests that work the views in real JupyterLab, with Chromium."""
