import litellm
import loops
from book import API, STREAMS, converse

PROVIDER = {"custom_llm_provider": "anthropic" if API == "anthropic" else "openai"}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 4096} if API == "anthropic" else {}


def chat(**request):
    """For Anthropic, LiteLLM translates the whole history at each call."""
    reply = litellm.completion(**request, **PROVIDER, **THINKING, stream=STREAMS)
    return litellm.stream_chunk_builder(list(reply)) if STREAMS else reply


def responses(**request):
    reply = litellm.responses(**request, **PROVIDER, stream=STREAMS)
    return list(reply)[-1].response if STREAMS else reply


converse(loops.responses(responses) if API == "responses" else loops.chat(chat))
