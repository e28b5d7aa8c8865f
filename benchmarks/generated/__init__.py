"""Plants and faults that are drawn at random, so that no rule can be written for each."""
