"""From a schedule to a library: its groups, their code, and the cache of both."""
