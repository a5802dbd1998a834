"""What the HTTP client modules share."""
