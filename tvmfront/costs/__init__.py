"""The cost model: how long a schedule is expected to take on a CPU, at typical sizes."""
