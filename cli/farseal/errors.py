"""The errors that reach the user."""


class FarsealError(Exception):
    """A failure whose text names its cause."""


class IntegrityError(FarsealError):
    """A sealed page failed its check."""
