"""`tv.Schedule` and its stages, whose methods are the directives."""
