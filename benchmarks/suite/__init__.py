"""Real workloads, each beside its fastest peer and the limit of the machine."""
