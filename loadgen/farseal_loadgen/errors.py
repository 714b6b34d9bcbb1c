"""The error that reaches the user."""


class LoadError(Exception):
    """The load could not be offered, or its results could not be written."""
