"""The faults that exclude one node's reply from a round."""

from typing import ClassVar, Literal

_MAX_DETAIL_LENGTH = 1000  # characters

EventKind = Literal["dead", "late", "failed", "left_out", "notice"]  # the values of the `kind` column of events.csv


class NodeError(Exception):
    """A fault of one node. Its message is one printable line, whatever text the node has sent."""

    kind: ClassVar[EventKind]

    def __init__(self, detail: str) -> None:
        super().__init__(sanitise_detail(detail))


class NodeOfflineError(NodeError):
    """The node is offline, or lost the request in a restart."""

    kind = "dead"


class NodeTimeoutError(NodeError):
    """The node is online, but has not replied."""

    kind = "late"


class NodeFailedError(NodeError):
    """The node could not process the request."""

    kind = "failed"


class InvalidReplyError(NodeError):
    """The node's reply, or only its update, failed validation."""

    kind = "left_out"


class DivergedUpdateError(InvalidReplyError):
    """The norm of the node's update or its training loss exceeds its limit, or is not finite."""

    def __init__(self, detail: str = "the update or the training loss has diverged, or is not a number") -> None:
        super().__init__(detail)


def sanitise_detail(text: str) -> str:
    """Truncate text from a node to one line, and replace its unprintable characters."""
    line = " ".join(text[:_MAX_DETAIL_LENGTH].split())
    return "".join(character if character.isprintable() else "?" for character in line)
