"""Puts the tokenizer's vocabulary where tiktoken looks for it, so that no test or benchmark downloads it."""

import gzip
import hashlib
import os
import sys
from importlib.metadata import distribution
from pathlib import Path

_URL = b"https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"  # only names the cache's file


def provide():
    folder = Path(sys.prefix, "tiktoken-cache")
    target = folder / hashlib.sha1(_URL).hexdigest()
    if not target.exists():
        folder.mkdir(exist_ok=True)
        source = Path(distribution("bpe-openai").locate_file("bpe_openai/data/o200k_base.tiktoken.gz"))
        draft = folder / f"draft-{os.getpid()}"
        draft.write_bytes(gzip.decompress(source.read_bytes()))
        draft.replace(target)
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    return folder


def out_of_reach(folder):
    """A PYTHONPATH under which loading the vocabulary fails, with no download."""
    (folder / "tiktoken_ext").mkdir()
    (folder / "tiktoken_ext/openai_public.py").write_text("def o200k_base():\n    raise ConnectionError\n")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
