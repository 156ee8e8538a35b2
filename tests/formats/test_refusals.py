import json

import pytest

from dreamd_server.formats.refusals import Excess, TooLarge, too_large
from dreamd_server.formats.usage import ReportedUsage, read_usage, usage_in

TOKENS, IMAGES, BYTES = Excess

MESSAGES = {
    "prompt is too long: 231044 tokens > 200000 maximum": TooLarge(TOKENS, 200_000, 231_044),
    "input length and `max_tokens` exceed context limit: 190211 + 32000 > 200000, decrease input length": TooLarge(
        TOKENS, 200_000, 190_211, 32_000
    ),
    "This model's maximum context length is 128000 tokens. However, your messages resulted in 131502 tokens": TooLarge(
        TOKENS, 128_000, 131_502
    ),
    "This model's maximum context length is 32768 tokens. However, you requested 35096 tokens (31000 in the messages, "
    "4096 in the completion).": TooLarge(TOKENS, 32_768, 31_000, 4_096),
    "This endpoint's maximum context length is 65536 tokens. However, you requested about 79000 tokens (60000 of text "
    "input, 11000 of tool input, 8000 in the output).": TooLarge(TOKENS, 65_536, 71_000, 8_000),
    "'max_tokens' is too large: 8000. This model's maximum context length is 16384 tokens and your request has 9001 "
    "input tokens (8000 > 16384 - 9001).": TooLarge(TOKENS, 16_384, 9_001, 8_000),
    "The input token count (1100200) exceeds the maximum number of tokens allowed (1048576).": TooLarge(
        TOKENS, 1_048_576, 1_100_200
    ),
    "This model's maximum prompt length is 131072 but the request contains 140,007 tokens.": TooLarge(
        TOKENS, 131_072, 140_007
    ),
    "Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 280113 tokens.": TooLarge(
        TOKENS, 272_000, 280_113
    ),
    "Prompt contains 40001 tokens, too large for model with 32768 maximum context length": TooLarge(
        TOKENS, 32_768, 40_001
    ),
    "Invalid request: Your request exceeded model token limit: 262144": TooLarge(TOKENS, 262_144),
    "Your input exceeds the context window of this model.": TooLarge(),
    "Input is too long for requested model.": TooLarge(),
    "too many images and documents: 104 + 0 > 100": TooLarge(IMAGES, 100),
    "Exceeded maximum number of images (50) allowed in the request.": TooLarge(IMAGES, 50),
    "messages.8.content.1.image.source.base64.data: At least one of the image dimensions exceed max allowed size for "
    "many-image requests: 2000 pixels": TooLarge(IMAGES, 20),
    # A shorter context would not help with these.
    "'max_tokens' is too large: 64000. This model's maximum context length is 32768 tokens": None,
    "messages.3: `tool_use` ids were found without `tool_result` blocks": None,
    "Invalid value: 'prompt is too long: 5000 tokens > 1000 maximum'": None,
    "Invalid value: 'too many images'": None,
    "Rate limit reached. Limit 30000, Used 29000, Requested 4000": None,
}


def wrappings(message):
    body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    text = json.dumps(body)
    gateway = json.dumps({"error": {"message": f"litellm.BadRequestError: AnthropicException - {text}"}})
    sdks = [f"Error code: 400 - {body}", f"400 {text}", f'POST "http://x/v1": 400 Bad Request {text}', f"400 {message}"]
    return [message, text, gateway, json.dumps([body]), json.dumps({"detail": message}), *sdks]


@pytest.mark.parametrize("message", MESSAGES)
def test_a_refusal_is_read_with_its_figures_however_it_is_wrapped(message):
    assert [too_large(text) for text in wrappings(message)] == [MESSAGES[message]] * len(wrappings(message))


@pytest.mark.parametrize(
    ("text", "status"),
    [("<html>Request Entity Too Large</html>", 413), ("413", 0), ('{"error": {"type": "request_too_large"}}', 0)],
)
def test_a_413_without_a_word_of_tokens_is_about_bytes(text, status):
    assert too_large(text, status) == TooLarge(BYTES)


def test_an_overlong_string_counts_only_if_it_is_in_a_message():
    def refusal(param):
        return too_large(json.dumps({"error": {"code": "string_above_max_length", "param": param, "message": "Long."}}))

    assert (refusal("input[3].output"), refusal("tools[0].name")) == (TooLarge(), None)


@pytest.mark.parametrize("text", ["", "{", "400 {'a': " + "[" * 5_000, '{"error": ' * 5_000, "400 {[1]: 2}", "\ud800"])
def test_any_other_text_is_no_refusal(text):
    assert too_large(text) is None


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90, "output_tokens": 7},
        {
            "prompt_tokens": 1_000,
            "completion_tokens": 7,
            "prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 90},
        },
        {
            "input_tokens": 1_000,
            "output_tokens": 7,
            "input_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 90},
        },
        # A gateway that gives both providers' fields.
        {
            "prompt_tokens": 1_000,
            "completion_tokens": 7,
            "cache_read_input_tokens": 900,
            "cache_creation_input_tokens": 90,
            "prompt_tokens_details": None,
        },
    ],
)
def test_input_tokens_include_the_cached_ones_in_every_format(usage):
    assert read_usage(usage) == ReportedUsage(1_000, 7, 900, 90)


def test_usage_summed_over_the_providers_own_tool_passes_is_marked():
    searched = {"role": "assistant", "content": [{"type": "server_tool_use"}], "usage": {"input_tokens": 90_000}}
    hosted = {"output": [{"type": "web_search_call"}], "usage": {"input_tokens": 90_000}}
    plain = {"output": [], "usage": {"input_tokens": 9, "server_tool_use": {"web_search_requests": 0}}}
    assert [usage_in(response).is_one_pass for response in (searched, hosted, plain)] == [False, False, True]
