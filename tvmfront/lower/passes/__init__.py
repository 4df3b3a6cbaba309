"""Passes over the loop IR, one in each file."""
