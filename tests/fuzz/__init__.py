"""Random programs under random schedules, compared with a reference. Run as `python -m fuzz`."""
