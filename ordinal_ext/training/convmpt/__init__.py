"""ConvMPT: the top of a ranked list of bags."""
