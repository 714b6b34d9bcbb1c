"""Serving an application, loading it, and sweeping the load."""
