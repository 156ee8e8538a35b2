"""What the tests that are driven by a file share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def narrowed(answer, expected):
    """The answer without the fields that the expectation does not name."""
    if isinstance(answer, dict) and isinstance(expected, dict) and expected.keys() <= answer.keys():
        return {name: narrowed(answer[name], value) for name, value in expected.items()}
    if isinstance(answer, list) and isinstance(expected, list) and len(answer) == len(expected):
        return list(map(narrowed, answer, expected))
    return answer
