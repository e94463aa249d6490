"""One module per table. Each has `FULL` and `TINY` protocols, and `cells(protocol)`."""
