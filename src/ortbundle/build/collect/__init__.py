"""The collectors. Each says which files an app has, and in which layout."""
