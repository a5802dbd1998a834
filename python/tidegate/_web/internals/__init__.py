"""All that is used of a framework beyond its public API. Each item has a test."""
