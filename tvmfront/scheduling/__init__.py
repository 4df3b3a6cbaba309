"""Schedules: checked directives kept as data, and the plan of loops that they add up to."""
