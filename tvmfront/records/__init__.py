"""Tuning records: what a trial found, the files that keep it, and which schedules won."""
