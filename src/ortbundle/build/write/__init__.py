"""Carry a plan out: copy and hash, add the metadata, stage and commit."""
