"""Collect an app's files with PyInstaller. Only `internals` and `patches` import it."""
