"""Open, list and check a finished folder.

Start at `model.Bundle`. `locate` finds a bundle's folders, and `integrity` checks its files.
"""
