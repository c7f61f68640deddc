"""Writes the paginated HTML gallery of a `predict` run."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from faceparts import draw
from faceparts.inference.input_reader import InputFrame
from faceparts.inference.model import Model
from faceparts.inference.output import GALLERY_FILE
from faceparts.inference.sources import Source
from faceparts.inference.summary import RunSummary
from faceparts.inference.table import Row
from faceparts.inference.writers import get_view_captions
from faceparts.viz.pages import write_page

FILES_PER_PAGE = 200  # bounds a page's load time, however many files there are

Card = dict[str, Any]


class GalleryWriter:
    """Writes a card for each file, with a close-up for each face or track.

    Frames must arrive grouped by file. Only two pages are in memory: the current one, and the first,
    which is written last because it shows the totals.
    """

    def __init__(self, directory: Path, model: Model) -> None:
        self._directory = directory
        self._legend = list(zip(model.part_names, draw.PALETTE[1:], strict=False))
        self._view_captions = [] if model.part_names else get_view_captions(model)
        self._first_page: list[Card] = []
        self._current_page = self._first_page
        self._first_file_names: list[str] = []  # one for each page
        self._current_source: Source | None = None

    def add_frame(self, frame: InputFrame, rows: list[Row]) -> None:
        if frame.status != "ok":
            return
        if frame.source is not self._current_source:
            self._current_source = frame.source
            self._add_card(frame.source, rows[0].get("overlay", ""))
        close_ups = [_describe_close_up(index, rows[index]) for index in frame.new_face_indices]
        self._current_page[-1]["faces"] += close_ups

    def finish(self, summary: RunSummary) -> None:
        self._finish_page(is_last=True)
        self._write_page(
            1,
            self._first_page,
            is_last=self._current_page is self._first_page,
            summary=summary.format_counts(),
            pages=[
                (_get_page_path(page_number), name)
                for page_number, name in enumerate(self._first_file_names, 1)
            ],
            failures=[(source.display_name, status) for source, status in summary.failures],
            unlisted_failure_count=summary.unlisted_failure_count,
        )

    def _add_card(self, source: Source, overlay_path: str) -> None:
        if len(self._current_page) == FILES_PER_PAGE:
            self._finish_page(is_last=False)
            self._current_page = []
        if not self._current_page:
            self._first_file_names.append(source.display_name)
        card = {"file": source.display_name, "url": quote(overlay_path), "is_clip": source.is_clip}
        self._current_page.append(card | {"faces": []})

    def _finish_page(self, is_last: bool) -> None:
        if self._current_page is not self._first_page:
            self._write_page(len(self._first_file_names), self._current_page, is_last)

    def _write_page(
        self, page_number: int, cards: list[Card], is_last: bool, **totals: Any
    ) -> None:
        path = _get_page_path(page_number)
        write_page(
            self._directory / path,
            "gallery.html",
            title="Views" if self._view_captions else "Face parts",
            legend=self._legend,
            view_captions=self._view_captions,
            cards=cards,
            root_url="../" * path.count("/"),
            page_number=page_number,
            previous_url=_get_page_path(page_number - 1) if page_number > 1 else None,
            next_url=None if is_last else _get_page_path(page_number + 1),
            **totals,
        )


def _get_page_path(page_number: int) -> str:
    return GALLERY_FILE if page_number == 1 else f"close-ups/page-{page_number}.html"


def _describe_close_up(face_index: int, row: Row) -> dict[str, str]:
    captions = [f"track {row['track']}" if "track" in row else f"face {face_index + 1}"]
    if row.get("yaw") is not None:
        captions.append(f"yaw {round(row['yaw']):+d}°")
    url = quote(row["close_up"])
    return {"url": url, "link": quote(row.get("page", "")) or url, "caption": ", ".join(captions)}
