"""Formats and rules that the app and the builder share. The builder imports no more of `_app`."""
