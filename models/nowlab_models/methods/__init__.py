"""One folder for each method. Its `METHOD` is the record that the registry collects."""
