"""Keeps `reproduce` from printing the same notice for every row and seed."""

import logging

# Equal lines that are not repetitions: two runs' progress, and the frames of a traceback.
_REPEATABLE_PREFIXES = ("Epoch ", " ")


class RepeatedNoticeFilter(logging.Filter):
    """Passes each distinct message once. Add one instance to each handler."""

    def __init__(self) -> None:
        super().__init__()
        self._messages: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in self._messages
        self._messages.add(message)
        return is_new or message.startswith(_REPEATABLE_PREFIXES)
