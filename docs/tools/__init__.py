"""The scripts that make the generated parts of the manual. `make docs` runs them."""
