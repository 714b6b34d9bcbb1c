"""The errors that reach the user."""


class LoadError(Exception):
    """The load could not be offered, or its results could not be written."""


class UnfitError(LoadError):
    """The server and the workload do not fit each other, so no figure of the run is worth showing.

    Examples are a wrong protocol, a server that refuses writes, and a workload file that raises."""
