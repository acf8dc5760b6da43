"""The Windows setup, which NSIS compiles from the files in `scripts`."""
