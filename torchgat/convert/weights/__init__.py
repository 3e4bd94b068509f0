"""Finding, in each save format, the weights that a model wants."""
