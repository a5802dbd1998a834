"""tidegate beside its peers. Run `make bench`, or `python -m benches [topic ...]`."""
