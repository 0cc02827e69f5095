"""What was observed of the target: its scale, grid and support. Internal."""
