"""The environment that an app is built from, and which source has which library."""
