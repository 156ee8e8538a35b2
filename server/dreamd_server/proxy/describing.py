"""What a request says of its caller and its model, beside its messages."""

import re
import time
from hashlib import sha256

from dreamd_server.core import harnesses
from dreamd_server.proxy.calls import AgentCall
from dreamd_server.proxy.windows import Windows, model_key
from dreamd_server.sessions.proxied.calls import ProxiedCall
from dreamd_server.sessions.proxied.listing import Listing

# Each harness names an MCP server's tools in its own way, and some list only the server.
_NAMES_RECALL = re.compile(rb'dreamd[\w.-]{0,3}recall|"dreamd"|mcp__dreamd')
_MARKED_MESSAGES = 8  # agents keep their cache markers near the end


def described(call: AgentCall, listing: Listing, windows: Windows) -> ProxiedCall:
    session = next(filter(None, map(call.headers.get, harnesses.SESSION_HEADERS)), "")
    caller = session + call.headers.get(harnesses.AGENT_HEADER, "")
    markers = (marker for known in listing.known[-_MARKED_MESSAGES:] for marker in known.markers)
    return ProxiedCall(
        caller=sha256(caller.encode(errors="replace")).digest()[:8] if caller else b"",
        at=time.time(),
        is_long_lived=any("1h" in str(marker.value) for marker in markers),
        model=model_key(call),
        reply_tokens=call.body.reply_tokens,
        listed_window=windows.expected(call),
        names_recall=any(_NAMES_RECALL.search(piece) for piece in (call.body.tools, *listing.head)),
    )
