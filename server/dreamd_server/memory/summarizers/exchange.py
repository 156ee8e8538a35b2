"""One request through the OpenAI SDK, with one deadline and one size cap for whatever comes back.

The HTTP library's timeouts are for each read, so a server that trickles never meets them. Only a cancelled task gives
up at any point, and so each call runs the asynchronous client in an event loop of its own, on the caller's thread.
"""

import asyncio
import os
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

import httpx2
import openai
from msgspec import Struct

from dreamd_server.errors import CannotStart
from dreamd_server.memory.protocol import Outage
from dreamd_server.memory.summarizers import model_settings
from dreamd_server.settings import Settings

LARGEST_BODY_BYTES = 4 << 20
_CONNECT_SECONDS = 30.0


class Reply(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    body: bytes  # decompressed; reading stops once it is over LARGEST_BODY_BYTES


class Exchange:
    def __init__(self, settings: Settings) -> None:
        url = os.environ.get("OPENAI_BASE_URL")
        if url is not None and not url.startswith(("http://", "https://")):
            raise CannotStart("OPENAI_BASE_URL must start with http:// or https://")
        self._settings = settings
        self._tls = httpx2.create_ssl_context()  # slow to make, so the calls share it
        self._client = openai.AsyncOpenAI(
            api_key=model_settings.key(settings),
            max_retries=0,  # the compactor retries
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        )

    def post(self, instructions: str, request: str, fields: dict[str, Any]) -> Reply:
        """The reply, of any status. An Outage is raised without its cause, which may quote the prompt or the key."""
        try:
            return asyncio.run(self._post(instructions, request, fields))
        except CannotStart as error:
            raise Outage("auth", str(error)) from None
        except TimeoutError:
            text = f"the model did not answer within {self._settings.model_timeout_seconds:g} s"
            raise Outage("timeout", f"{text} (--model-timeout-seconds)") from None
        except Exception as error:  # the SDK wraps most of its HTTP library's errors, but not all
            raise _broken(error.__cause__ if isinstance(error, openai.APIConnectionError) else error) from None

    async def _post(self, instructions: str, request: str, fields: dict[str, Any]) -> Reply:
        http = openai.DefaultAsyncHttpxClient(verify=self._tls, event_hooks={"response": [_cap_body]})
        async with http, asyncio.timeout(self._settings.model_timeout_seconds):
            client = self._client.with_options(api_key=model_settings.key(self._settings), http_client=http)
            try:
                raw = await client.chat.completions.with_raw_response.create(
                    model=self._settings.model,
                    messages=[{"role": "system", "content": instructions}, {"role": "user", "content": request}],
                    extra_body=fields,
                )
                response = raw.http_response
            except openai.APIStatusError as error:
                response = error.response
        return Reply(response.status_code, response.headers, response.content)


async def _cap_body(response: httpx2.Response) -> None:
    """Swaps the body for its beginning, before the SDK reads an error or the HTTP library a redirect without limit."""
    arriving = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
    body = bytearray()
    async with aclosing(arriving), aclosing(arriving.aiter_bytes()) as pieces:
        if not response.has_redirect_location:
            async for piece in pieces:
                body += piece
                if len(body) > LARGEST_BODY_BYTES:
                    break
    response.headers.pop("content-encoding", None)
    response.stream = httpx2.ByteStream(bytes(body))


def _broken(error: BaseException | None) -> Outage:
    cause = f"({type(error).__name__})"
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return Outage("connection", f"the connection to the model's server failed {cause}")
    if isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError):
        # It had the prompt by then, which may be what made it crash or made a firewall cut in.
        return Outage("server_error", f"the model's server broke off the connection {cause}")
    return Outage("bad_response", f"the reply of the model's server cannot be read {cause}; check OPENAI_BASE_URL")
