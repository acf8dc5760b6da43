"""Turn a finished folder into an installer, with the tool that is usual for its system."""
