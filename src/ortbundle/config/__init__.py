"""The settings, and the ways in which people write their values."""
