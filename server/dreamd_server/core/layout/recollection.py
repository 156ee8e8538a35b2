"""What checkpoints give a context: the memory's text and the carried message."""

from collections.abc import Collection

from dreamd_server.core.incoming import Count
from dreamd_server.core.layout.carrying import carried_message
from dreamd_server.core.layout.serving import Served
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Carried, Memory, memory_text
from dreamd_server.core.view import View


class Recollection:
    """Reads and counts each thing once, for all the trial contexts of a budget fit.

    It must not outlive that fit, since a checkpoint's memory can be built again.
    """

    def __init__(self, log: Log, count: Count) -> None:
        self._log, self._count = log, count
        self._memories = {0: Memory()}
        self._texts: dict[tuple[int, int, str], tuple[str, int]] = {}
        self._messages: dict[tuple[int, int, frozenset[int], View], Served | None] = {}

    def memory(self, number: int) -> Memory:
        if number not in self._memories:
            self._memories[number] = self._log.memory(number)
        return self._memories[number]

    def memory_text(self, number: int, limit: int, notice: str) -> tuple[str, int]:
        if (key := (number, limit, notice)) not in self._texts:
            self._texts[key] = memory_text(self.memory(number), limit, self._count, notice)
        return self._texts[key]

    def carried(self, view: View, limit: int, in_context: Collection[int]) -> Served | None:
        """Without the items of the messages that are `in_context` anyway."""
        number = view.checkpoint.number
        of_media = View(images_from=view.images_from, media_from=view.media_from, largest_medium=view.largest_medium)
        if (key := (number, limit, frozenset(in_context), of_media)) not in self._messages:
            listed = [item for item in self.memory(number).carried if item.sequence not in in_context]
            texts = {
                (stored_in, item.sequence, item.source): item.text
                for stored_in in {item.stored_in for item in listed if item.stored_in <= number}
                for item in self.memory(stored_in).carried
            }

            def text_of(item: Carried) -> str:
                return texts.get((item.stored_in, item.sequence, item.source), "")

            items = [item for item in listed if text_of(item) or not item.stored_in]
            self._messages[key] = carried_message(items, text_of, limit, of_media, self._log, self._count)
        return self._messages[key]
