"""The limits on a context's media, checked against the simple model."""

from typing import NamedTuple

from tests.model import oracle
from tests.model.promises import shown_now, texts

_DATA_URL_BYTES = len("data:image/png;base64,")


class _Image(NamedTuple):
    data: str
    sequence: int
    is_pinned: bool
    is_new: bool  # the model has not replied since


def _logged(conversation):
    log = conversation.log
    replies = [n for n, said in enumerate(log, 1) if said.speaker == "model" and not (said.pin or said.is_approval)]
    return [
        _Image(data, sequence, bool(said.pin), sequence > max(replies, default=0))
        for sequence, said in enumerate(log, 1)
        for data in said.images
    ]


def shown(context):
    return [data for text in texts(context) for data in oracle.images(text)]


def may_pass(images, policy):
    """Whether these could be past the limit on their number, and past that on their bytes."""
    size = sum(len(data) + _DATA_URL_BYTES for data in images)
    return len(images) > policy["max_context_images"], size > policy["max_context_bytes"]


def check_limits(conversation, context, policy):
    data = shown(context)
    there = [image for image in _logged(conversation) if image.data in data]
    if len(data) > policy["max_context_images"]:
        assert all(image.is_pinned or image.is_new for image in there), "promise 3: there are too many images"
        yield "images kept past the count"
    if sum(map(len, data)) > policy["max_context_bytes"]:
        assert all(image.is_pinned for image in there), "promise 3: the media have too many bytes"


def check_whole(conversation, context, policy, first_sequence):
    """For messages that the budget has no cause to shorten: only the limits take an image, and the oldest first."""
    logged, data, request = _logged(conversation), shown(context), "".join(texts(context))
    too_many, too_large = may_pass([image.data for image in logged], policy)
    due, older_is_shown = {sequence for sequence, _ in shown_now(conversation)}, False
    for image in logged:
        if image.is_pinned or image.sequence < first_sequence or image.sequence not in due:
            continue
        if image.data in data:
            older_is_shown = True
            continue
        assert f"message #{image.sequence}." in request, "promise 7: an image is gone without a word"
        if not conversation.log[image.sequence - 1].late:  # a quotation has only text
            assert too_large or (too_many and not image.is_new), "promise 4: an image is gone without need"
            assert not older_is_shown or may_pass([image.data], policy)[1], "promise 4: a newer image gave way first"
            yield "image gave way to " + ("bytes" if too_large else "count")


def check_a_third_gave_way(conversation, before, after, policy):
    """For an append that took an image away, and that nothing but their number could have made do so."""
    data, most = shown(after), policy["max_context_images"]
    if set(shown(before)) <= set(data):
        return
    could_go = [
        image for image in _logged(conversation) if image.data in data and not (image.is_pinned or image.is_new)
    ]
    assert len(data) <= most - most // 3 or not could_go, "promise 8: so few images gave way that more soon will"
    yield "a third gave way"
