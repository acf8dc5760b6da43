"""A simulated Windows, written from Microsoft's documentation. It runs no Windows code.

It lies beneath `_app.common.host`, where `ctypes` and `os` would meet the system, so all of
the product's own code runs. It shares no code and no table with the product's walker.
"""
