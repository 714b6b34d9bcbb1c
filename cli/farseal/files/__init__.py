"""Reading the files that people type, and writing results without losing any."""
