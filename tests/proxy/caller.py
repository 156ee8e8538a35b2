"""An HTTP client that sends just what it is given, and decodes nothing."""

import json
from http.client import HTTPConnection

from tests.proxy.provider import PATHS, request


class Caller:
    def __init__(self, address, door=None):
        self.address, self.url = address, f"http://{address}"
        self.door = door  # the OpenDoor, for a proxy in this process

    def begin(self, method, path, body=None, headers=None):
        """The connection, with the request sent. A body is bytes, an iterator of them, or a dict."""
        connection = HTTPConnection(self.address, timeout=60)
        connection.request(method, path, json.dumps(body).encode() if isinstance(body, dict) else body, headers or {})
        return connection

    def send(self, method, path, body=None, headers=None):
        """The response, read to its end: its body is in `data`."""
        connection = self.begin(method, path, body, headers)
        try:
            response = connection.getresponse()
            response.data = response.read()
            return response
        finally:
            connection.close()

    def call(self, format, messages, headers=None, **fields):
        return self.send("POST", PATHS[format], request(format, messages, **fields), headers)


def done(response):
    """The x-dreamd header as a dict, with its first word under `outcome`."""
    outcome, *parts = response.headers["x-dreamd"].split("; ")
    return {"outcome": outcome} | dict(part.split("=") for part in parts)
