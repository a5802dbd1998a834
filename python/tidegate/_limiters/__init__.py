"""The limiter classes, and what their calls do when they must wait."""
