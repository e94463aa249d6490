"""One data frame of predictions to CSV, text, JSON and pictures."""
