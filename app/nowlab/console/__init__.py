"""The operator's console: static pages, and the routes that serve them."""
