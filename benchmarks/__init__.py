"""`make bench`: every figure is timed beside a stated baseline, in a process of its own."""
