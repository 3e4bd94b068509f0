"""The layer route: a Keras config becomes torchgat.nn modules, joined by steps."""
