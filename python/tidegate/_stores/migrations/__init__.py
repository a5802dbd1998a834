"""Reads what earlier releases stored. Each module is named for the format that it reads."""
