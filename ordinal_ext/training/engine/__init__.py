"""The machinery of training and of stored models. It knows neither method."""
