"""What the lab results so far say: the bias, the size of the error, and which are doubtful."""
