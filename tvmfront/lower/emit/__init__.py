"""Writes a plan out as loop IR."""
