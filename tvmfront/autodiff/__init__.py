"""Reverse-mode derivatives, written as `tv.compute`."""
