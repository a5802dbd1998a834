"""What an operator or a scrape sees of the limits in a store, and how they are changed."""
