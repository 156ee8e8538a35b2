import base64
import inspect
import json
import pickle
import random
import threading
import time
import tracemalloc
import uuid
from functools import cache

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st
from tiktoken_ext import openai_public

from dreamd_server import tokens
from tests import vocabulary
from tests.faults.rig import tasks

_random = random.Random(0)
SAMPLES = {
    "code": inspect.getsource(json.decoder),
    "prose": "The migration finished last night, but rebuilding the indexes will take a while longer. "
    "Please check that the backup is complete before you restart anything, and tell me what you find.",
    "JSON": json.dumps([{"id": _random.randrange(10**6), "active": True, "price": _random.random()}] * 50, indent=2),
    "hashes": "\n".join(_random.randbytes(32).hex() for _ in range(50)),
    "UUIDs": " ".join(str(uuid.UUID(bytes=_random.randbytes(16))) for _ in range(50)),
    "base64": base64.b64encode(_random.randbytes(3_000)).decode(),
    "Chinese": "数据库迁移昨晚已经完成，但是重建索引还需要一些时间。请先检查备份是否完整。",
    "Japanese": "データベースの移行は昨夜終わりましたが、索引の再構築にはまだ時間がかかります。",
    "Korean": "데이터베이스 이전은 어젯밤에 끝났지만 색인을 다시 만드는 데는 시간이 더 걸립니다.",
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_errs_high_but_not_wildly(kind):
    exact, estimate = (tokens.by_name(name).count(SAMPLES[kind]) for name in (tokens.EXACT, tokens.ESTIMATE))
    assert exact <= estimate <= (1.6 if SAMPLES[kind].isascii() else 2) * exact


@given(st.lists(st.sampled_from([*" \t\n\r\u00a0/;1aZé语\u0301", "   ", "'s", "The", *SAMPLES.values()])).map("".join))
def test_counts_equal_those_of_tiktokens_own_pattern(text):
    text = text[:16_000]
    assert tokens.by_name(tokens.EXACT).count(text) == len(tiktoken.get_encoding(tokens.EXACT).encode_ordinary(text))


@pytest.mark.parametrize("name", [tokens.EXACT, tokens.ESTIMATE])
def test_odd_text_is_counted(name):
    count = tokens.by_name(name).count
    assert count("") == 0
    assert all(0 < count(text) < 20 for text in ("<|endoftext|>", "\ud83d", "\0", " "))
    assert 1_000 < count(" " * 1_000_000) < 50_000


def test_a_tokenizer_crosses_to_a_child_process_by_name():
    estimate = tokens.by_name(tokens.ESTIMATE)
    assert pickle.loads(pickle.dumps(estimate)) is estimate


@pytest.fixture
def download(monkeypatch):
    """Puts a stand-in in the place of tiktoken's loading."""
    definition = openai_public.o200k_base()
    monkeypatch.setattr(tokens, "by_name", cache(tokens.by_name.__wrapped__))
    return lambda stand_in: monkeypatch.setattr(openai_public, "o200k_base", lambda: (stand_in(), definition)[1])


def test_a_failed_download_gives_the_estimate(download):
    def offline():
        raise ConnectionError

    download(offline)
    assert tokens.load(tokens.EXACT).name == tokens.ESTIMATE


def test_the_vocabulary_is_not_held_a_second_time_as_python_objects():
    tracemalloc.start()
    try:
        tokenizer = tokens.by_name.__wrapped__(tokens.EXACT)
        held, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < most / 10 and tokenizer.count("hello world") == 2


def test_a_download_that_hangs_gives_the_estimate(download):
    over = threading.Event()
    download(over.wait)
    assert tokens.load(tokens.EXACT, seconds=0.01).name == tokens.ESTIMATE
    over.set()


def test_a_slow_cpu_is_not_taken_for_a_download_that_hangs(download, monkeypatch):
    readings, well_past_the_deadline = [], threading.Event()

    def busy_clock():
        readings.append(None)
        if len(readings) > 16:
            well_past_the_deadline.set()
        return len(readings)

    download(well_past_the_deadline.wait)
    monkeypatch.setattr(time, "process_time", busy_clock)
    assert tokens.load(tokens.EXACT, seconds=0.25).name == tokens.EXACT


def test_without_a_vocabulary_the_server_says_so_and_compacts(start_sidecar, tmp_path):
    sidecar = start_sidecar(PYTHONPATH=vocabulary.out_of_reach(tmp_path), dream_tokens=0)
    assert "tokenizer: estimate (o200k_base did not load" in sidecar.banner
    assert sidecar.append("s", tasks(2)).usage.tokenizer == "estimate"
    sidecar.settle("s")
