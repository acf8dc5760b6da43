"""Which files a program needs, where each comes from, and why. Nothing here writes or prints."""
