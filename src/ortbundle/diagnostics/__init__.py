"""Findings with their codes and remedies: all that the builder has to say about a subject."""
