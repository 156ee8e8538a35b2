"""Counts a PDF's pages in a process of its own, since a crafted file can crash or stall the library that reads it."""

import os
import subprocess
import sys
import threading

SECONDS = 5.0
_MEMORY_BYTES = 256 * 1024 * 1024
_AT_ONCE = threading.Semaphore(2)
_PROGRAM = f"""
import contextlib, resource, sys
for limit, most in ("RLIMIT_DATA", {_MEMORY_BYTES}), ("RLIMIT_CPU", {int(SECONDS)}), ("RLIMIT_CORE", 0):
    with contextlib.suppress(ValueError, OSError):  # macOS refuses the first
        resource.setrlimit(getattr(resource, limit), (most, most))
import pypdfium2
print(len(pypdfium2.PdfDocument(sys.stdin.buffer.read())))
"""


def pages(pdf: bytes) -> int | None:
    """None if it cannot be read within the limits."""
    command, environment = [sys.executable, "-P", "-c", _PROGRAM], {"PYTHONPATH": os.pathsep.join(sys.path)}
    if "LD_LIBRARY_PATH" in os.environ:  # some interpreters need it to start; the server's secrets stay behind
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    try:
        with _AT_ONCE:
            done = subprocess.run(command, input=pdf, env=environment, capture_output=True, timeout=SECONDS, check=True)
        return int(done.stdout) or None
    except (subprocess.SubprocessError, OSError, ValueError):
        return None
