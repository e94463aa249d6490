"""Builds the bag kernels with other traits, times them, and prints the best for each shape."""
