"""Counts the files, frames, faces and failures of a `predict` run."""

from collections import Counter

from faceparts.inference.input_reader import InputFrame
from faceparts.inference.sources import Source

_MAX_LISTED_FAILURES = 200


class RunSummary:
    """Accumulates frames, which must arrive grouped by file.

    Attributes:
        has_readable_input: Whether any photo or frame was decoded.
        failures: The first files with no result or an incomplete one, each with its status.
    """

    def __init__(self) -> None:
        self.has_readable_input = False
        self.failures: list[tuple[Source, str]] = []
        self._counts = Counter(files=0, frames=0, faces=0)
        self._failure_counts: Counter[str] = Counter()
        # The state of the current file.
        self._source: Source | None = None
        self._has_faces = False
        self._failure_status: str | None = None

    def add_frame(self, frame: InputFrame) -> None:
        if frame.source is not self._source:
            self.finish_file()
            self._source = frame.source
            self._counts["files"] += 1
        self._counts.update(frames=frame.frame_index is not None, faces=len(frame.new_face_indices))
        self.has_readable_input |= frame.is_readable
        if frame.status == "ok":  # a clip that starts without a face is no failure
            self._has_faces, self._failure_status = True, None
        elif not (frame.is_readable and self._has_faces):
            self._failure_status = frame.status

    def finish_file(self) -> None:
        if self._source and self._failure_status:
            self._failure_counts[self._failure_status.partition(":")[0]] += 1
            if len(self.failures) < _MAX_LISTED_FAILURES:
                self.failures.append((self._source, self._failure_status))
        self._has_faces, self._failure_status = False, None

    @property
    def unlisted_failure_count(self) -> int:
        return self._failure_counts.total() - len(self.failures)

    def format_counts(self) -> str:
        """Returns a sentence such as "Files: 8, faces: 5, unreadable: 3."."""
        counts = {name: count for name, count in self._counts.items() if count or name != "frames"}
        items = (f"{name}: {count:,}" for name, count in (counts | self._failure_counts).items())
        return ", ".join(items).capitalize() + "."
