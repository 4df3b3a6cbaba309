"""`kernel.profile`."""
