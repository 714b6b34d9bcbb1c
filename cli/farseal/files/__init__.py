"""Reading files that users write, and writing results without destroying other data."""
