"""Reading what --trace has recorded."""
