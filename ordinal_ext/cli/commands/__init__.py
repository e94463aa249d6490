"""One module for each command: its options to values, a call to an estimator, and the result."""
