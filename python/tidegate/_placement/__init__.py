"""The only code that decides where a limit lives."""
