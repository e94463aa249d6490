"""A table or a folder to what an estimator takes: data frames or paths, and their labels."""
