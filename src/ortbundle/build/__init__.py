"""Make a bundle. Start reading at `pipeline.py`."""
