"""The plan of a schedule: places, regions, loop bounds and storage. It decides legality."""
