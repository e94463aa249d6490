"""The methods that CNNPOR and ConvMPT are compared with."""
