"""CNNPOR: ordered grades."""
