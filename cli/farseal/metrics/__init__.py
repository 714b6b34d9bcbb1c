"""Serves figures to Prometheus."""
