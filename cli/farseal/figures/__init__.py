"""Measures the paper's figures, draws them, and judges its claims."""
