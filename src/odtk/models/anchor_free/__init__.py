"""The default model: one box for each location of a feature pyramid."""
