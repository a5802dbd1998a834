"""What the decorator, the web limits and the HTTP clients have in common."""
