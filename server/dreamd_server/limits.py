"""The stated limits. Input past one is refused by name; docs/promises.md lists them."""

KIB = 1024
MIB = 1024 * KIB

MESSAGE_BYTES = 32 * MIB
REQUEST_BYTES = 64 * MIB
IMPORT_PART_BYTES = 128 * MIB  # escaping can make an exported message three times its size
REQUEST_ITEMS = 100_000  # messages, typed calls and labels
REQUEST_FIELDS = 1_000_000  # protobuf fields of any kind, such as the keys of a sync
JSON_DEPTH = 200
JSON_VALUES = 1_000_000  # in one message; the text of a string is one value
NAME_BYTES = 256  # session ids, request ids, pin names, label keys and values
CALL_ID_BYTES = 4 * KIB  # some gateways pack a thought signature into the id
KEY_BYTES = 128
TEXT_ARGUMENT_BYTES = 8 * KIB  # a search query, compaction instructions, a note, a text to redact
NOTES_TOKENS = 2_000  # all standing notes of a session
LABELS = 64
PINS = 256
OPEN_CALLS = 1024
LATE_CALLS = 128  # how many abandoned calls can still take a late result
STREAMS = 1000  # with calls that wait for compaction
APPEND_STREAMS = 256  # kept open; any more are ended after one answer
CONCURRENT_REQUESTS = 256  # any more wait
WAITING_BYTES = 128 * MIB  # of those
OPEN_RPCS = 10_000  # of all kinds, running or waiting
SILENT_CALLS = 256  # that have yet to send their request
SILENCE_SECONDS = 60  # how long a caller may leave a request unsent
PROXY_REQUEST_BYTES = 256 * MIB  # a model call's body, as sent and after decompression
PROXY_REPLY_BYTES = 64 * MIB  # a longer reply passes, but is not read
