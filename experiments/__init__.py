"""Both papers' experiments against their baselines: `python -m experiments --help`."""
