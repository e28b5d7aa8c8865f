"""The Gaussian process that sizes every interval and checks every lab result."""
