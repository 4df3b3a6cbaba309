"""A schedule as data: loops, layouts, and the state in which directives leave each stage."""
