"""Why a request was refused. Each message names the cause and the fix."""


class RefusalError(Exception):
    """A refused request. `detail` says why, and `field` names the input at fault, if any."""

    def __init__(self, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field


class InvalidError(RefusalError):
    """The input is malformed or makes no sense."""


class ImplausibleTimeError(InvalidError):
    """A time can be read, but only a wrong clock gives it."""

    instant: int | None = None


class NotFoundError(RefusalError):
    """The request names something that does not exist."""


class ConflictError(RefusalError):
    """The request is well formed, but cannot be done in the present state."""


class OvertakenError(ConflictError):
    """What the request changes has changed since the caller read the ETag in `based_on`."""

    def __init__(self, detail: str, field: str | None = "based_on") -> None:
        super().__init__(detail, field)


class UnauthorizedError(RefusalError):
    """The request has no valid key."""


class ForbiddenError(RefusalError):
    """The request's key does not allow it."""


class TooLargeError(RefusalError):
    """The request is past a stated limit of size or nesting."""


class TooFrequentError(RefusalError):
    """The request's key has exceeded its rate limit."""


class UnsupportedError(RefusalError):
    """The machine that runs the service cannot do it."""


class OverloadedError(RefusalError):
    """The service has more work than it can queue."""
