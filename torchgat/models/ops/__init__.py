"""What TensorFlow's ops compute, as scriptable functions, where torch has none that does the same."""
