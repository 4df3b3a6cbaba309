"""`tv.tune`: proposes schedules, has worker processes check and time them, and keeps records."""
