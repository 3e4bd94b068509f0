"""The Triton kernels. `launch` is their entry point, and loads Triton only when a kernel first runs."""
