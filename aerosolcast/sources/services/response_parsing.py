"""Parses what a server says about a failure: error documents, and the Retry-After header."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from xml.etree import ElementTree

_MAX_EXCEPTION_CHARACTERS = 200


def parse_retry_after(header_value: str) -> float:
    """Return the delay in seconds of a Retry-After value, or 0 if the value is invalid.

    The header holds either a number of seconds or an HTTP date.
    """
    with suppress(ValueError):
        return float(header_value)
    with suppress(ValueError):
        return parsedate_to_datetime(header_value).timestamp() - time.time()
    return 0


def describe_error_page(body_start: bytes) -> str | None:
    """Return the cause if a response's body is an error page, and None otherwise.

    Servers and proxies also send such pages with the status 200.
    """
    if exception_text := parse_exception_report(body_start):
        return f"the server reports: {exception_text}."
    if body_start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "the response is an HTML page, which suggests a proxy, a login form or an outage."
    return None


def parse_exception_report(body: bytes) -> str | None:
    """Return the printable text of a WMS or OWS exception report, or None for any other body."""
    try:
        root = ElementTree.fromstring(body.strip())
    except ElementTree.ParseError, LookupError, ValueError:
        return None
    if not root.tag.endswith("ExceptionReport"):
        return None
    words = "".join(root.itertext()).split()
    text = " ".join(words)[:_MAX_EXCEPTION_CHARACTERS]
    printable_text = "".join(filter(str.isprintable, text))
    return printable_text.rstrip(".") or "an exception"
