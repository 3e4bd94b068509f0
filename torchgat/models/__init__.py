"""A model as plain data: its description, building it, storing it and calling it."""
