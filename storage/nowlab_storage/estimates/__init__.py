"""The estimates that were served, and queries over them."""
