"""TensorFlow's file formats as NumPy arrays and plain data. Imports neither TensorFlow nor torch."""
