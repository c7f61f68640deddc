"""Face detection, framing, tracking and foreground estimation."""
