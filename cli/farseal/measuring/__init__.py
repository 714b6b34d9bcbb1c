"""Serving an application, putting load on it, and sweeping the load."""
