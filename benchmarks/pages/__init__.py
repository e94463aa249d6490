"""The speed figures of the README and the docs, made from benchmarks/results/."""
