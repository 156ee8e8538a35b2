"""A part that stands for a file counts as the file would, and the file's data is not stored."""

import pytest

from dreamd_server.formats.media_tokens import PAGE_TOKENS, UNKNOWN_PAGES
from tests.chat import user
from tests.media import pdf

PART = {"type": "attached_file", "media_type": "application/pdf"}


def test_the_data_is_replaced_by_its_figures(sidecar, session_id):
    data = pdf(3)
    assert sidecar.append(session_id, [user([PART | {"to_measure": data}])]).usage.context_tokens == 3 * PAGE_TOKENS + 4
    assert sidecar.prompt(session_id) == [user([PART | {"bytes": len(data) * 3 // 4, "tokens": 3 * PAGE_TOKENS}])]


@pytest.mark.parametrize(
    ("fields", "pages"),
    [
        ({"bytes": 500_000}, 10),
        ({"bytes": -5, "tokens": -5}, UNKNOWN_PAGES),
        ({"bytes": "many", "tokens": None}, UNKNOWN_PAGES),
        ({"to_measure": "not base64!"}, UNKNOWN_PAGES),
        ({"to_measure": 7}, UNKNOWN_PAGES),
    ],
)
def test_without_readable_data_it_counts_by_its_size(sidecar, session_id, fields, pages):
    assert sidecar.append(session_id, [user([PART | fields])]).usage.context_tokens == pages * PAGE_TOKENS + 4


def test_a_figure_beyond_all_reason_makes_a_stub(sidecar, session_id):
    sidecar.append(session_id, [user([PART | {"bytes": 10**30, "tokens": 10**30}] * 3)])
    assert "left out" in str(sidecar.prompt(session_id))


def test_another_kind_of_part_keeps_its_fields_and_states_no_figures(sidecar, session_id):
    message = user([{"type": "file", "file": {"file_id": "a"}, "tokens": 1, "to_measure": "AAAA"}])
    assert sidecar.append(session_id, [message]).usage.context_tokens == UNKNOWN_PAGES * PAGE_TOKENS + 4
    assert sidecar.prompt(session_id) == [message]
