"""Farseal: secure far memory."""

__version__ = "0.1.0"
