"""From TensorFlow's plain data to our description and a state dict."""
