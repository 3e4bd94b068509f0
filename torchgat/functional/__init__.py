"""Pure tensor ops, with TensorFlow's semantics and argument order."""
