import loops
import openai
from book import API, STREAMS, converse

client = openai.OpenAI()


def chat(**request):
    if not STREAMS:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
        return events.get_final_completion()


def responses(**request):
    if not STREAMS:
        return client.responses.create(**request)
    with client.responses.stream(**request) as events:
        return events.get_final_response()


converse(loops.chat(chat) if API == "chat" else loops.responses(responses))
