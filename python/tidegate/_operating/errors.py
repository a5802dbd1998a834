"""What an operator's request can run into."""


class AdminError(Exception):
    """The store or server cannot be reached, or cannot do what was asked."""

    __module__ = "tidegate.admin"


class BadRequest(AdminError, ValueError):
    """A name, key or amount is wrong or ambiguous. Nothing was changed."""

    __module__ = "tidegate.admin"
