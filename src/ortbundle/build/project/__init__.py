"""Choose which of the author's files ship, whichever collector then builds the app."""
