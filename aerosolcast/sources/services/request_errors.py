"""Failures of one HTTP request, classified by whether a retry can succeed."""

from aerosolcast.core.errors import ServiceError
from aerosolcast.core.messages import MessageLike


class RequestError(ServiceError):
    """A failed request. It has no path: the caller names the dates or sites that it was for.

    Attributes:
        status_code: The response's HTTP status if that is the failure, and otherwise None.
    """

    def __init__(
        self, cause: MessageLike, *, remedy: MessageLike = "", status_code: int | None = None
    ) -> None:
        super().__init__(cause, remedy=remedy)
        self.status_code = status_code


class RetryableError(RequestError):
    """A transient failure, such as a timeout or a truncated response."""


class PermanentError(RequestError):
    """A failure that an immediate retry would repeat."""


class NotFoundError(PermanentError):
    """The server has no such file (HTTP 404)."""
