"""Where state can live, and how a call reaches it."""
