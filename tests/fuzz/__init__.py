"""Random programs under random schedules, compared with `tv.evaluate`. Run as `python -m fuzz`."""
