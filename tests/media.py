"""Small real images and PDFs, and the parts that carry them."""

import base64
import random
import struct
import zlib

from dreamd_server.formats import Format


def png(width=64, height=64, size=0, seed=0):
    """In base64, padded to about `size` bytes with noise that does not compress."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((1 + (width + 7) // 8) * height)))
    noise = chunk(b"noIs", random.Random(seed).randbytes(size + 4))
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + header + noise + pixels + chunk(b"IEND", b"")).decode()


def pdf(pages):
    """In base64."""
    import io

    import pypdfium2

    document, file = pypdfium2.PdfDocument.new(), io.BytesIO()
    for _ in range(pages):
        document.new_page(200, 200)
    document.save(file)
    return base64.b64encode(file.getvalue()).decode()


def image(format, data):
    url = f"data:image/png;base64,{data}"
    return {
        Format.OPENAI_CHAT: {"type": "image_url", "image_url": {"url": url}},
        Format.OPENAI_RESPONSES: {"type": "input_image", "image_url": url, "detail": "auto"},
        Format.ANTHROPIC: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[format]


def document(format, data):
    file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    return {
        Format.OPENAI_CHAT: {"type": "file", "file": file},
        Format.OPENAI_RESPONSES: {"type": "input_file"} | file,
        Format.ANTHROPIC: {"type": "document", "source": source},
    }[format]


def text(format, words):
    return {"type": "input_text" if format is Format.OPENAI_RESPONSES else "text", "text": words}
