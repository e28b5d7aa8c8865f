"""What the lab's results say: which are wrong, the bias, and how large an error is to be feared."""
