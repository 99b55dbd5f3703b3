"""What can go wrong with a model."""

from tilewright import Error


class ModelError(Error, ValueError):
    """A model, a checkpoint or a request that cannot be used."""


class Decline(Exception):
    """A block raises this, with its reason, to leave a module or one call of it to the stock code.

    It must not have changed anything yet.
    """
