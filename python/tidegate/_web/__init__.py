"""What the web modules share. Importing this package loads no framework."""
