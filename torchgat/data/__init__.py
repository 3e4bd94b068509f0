"""Users' graph files as tensors and PyG objects."""
