"""A provider that counts a request in its own way, and what a session must have learnt from it."""

from hypothesis import strategies as st

from dreamd_server.formats.refusals import TooLarge
from dreamd_server.formats.usage import ReportedUsage
from tests.core.speakers import ANTHROPIC

fixed_parts = st.sampled_from([1_300, 0, 400])
errors_of_scale = st.sampled_from([1.25, 1.0, 0.87])  # of the scale that dreamd assumes
_RESERVE = 16_000  # for the reply, and until the first report for the fixed part
_LEAST_TO_BLAME = 3_000
_MARGIN, _UNMEASURED_MARGIN = 1.03, 1.3


def _reserve(window):
    return min(_RESERVE, window // 4)


class Provider:
    def __init__(self, speaker, fixed, error_of_scale):
        self._assumed_scale = 1.5 if speaker is ANTHROPIC else 1.0
        self._default_window = 200_000 if speaker is ANTHROPIC else 128_000
        self._fixed, self._scale = fixed, self._assumed_scale * error_of_scale
        self._largest_counted = 0  # the largest context for which it has given its figure
        self.change_model()

    def change_model(self):
        self._named_window = 0  # by a refusal
        self._window_after_refusal = 0  # as the session took it

    def count(self, context):
        return round(self._fixed + self._scale * context.usage.context_tokens)

    def usage(self, context, policy):
        """None for a request that it would not have answered."""
        window = self._named_window
        if not context.messages or (window and self.count(context) + _reserve(window) > window):
            return None
        if self.count(context) > self._window(policy, self._window_after_refusal):
            return None
        self._note_counted(context)
        return ReportedUsage(input_tokens=self.count(context))

    def refusal(self, context, has_figures):
        """With figures, it names a window that has room for four fifths of the context."""
        if not has_figures:
            return TooLarge()
        window = (self.count(context) - round(self._scale * context.usage.context_tokens / 5)) * 4 // 3
        return TooLarge(limit=window, input_tokens=self.count(context))

    def note_refusal(self, refusal, refused, shorter):
        assert shorter.usage.context_tokens < refused.usage.context_tokens, "a refusal gave no shorter context"
        self._named_window, self._window_after_refusal = refusal.limit, shorter.usage.model_window_tokens
        if refusal.input_tokens:
            self._note_counted(refused)

    def check_blameless(self, refusal, refused):
        """A session may hold that its messages are not the cause, but only if they are a small part of the request."""
        most = refusal.limit / 16 if refusal.limit else _LEAST_TO_BLAME
        assert refused.usage.context_tokens <= most, "a refusal gave no shorter context"

    def least_room(self, policy):
        """The size of a context that the session must still allow, with all of its margins."""
        window = self._window(policy, self._window_after_refusal)
        fixed, scale = _reserve(window), self._assumed_scale
        room = (window - _reserve(window) - fixed) / scale
        if self._largest_counted:
            # It may take for fixed what a scale that it puts too low leaves unexplained.
            fixed = self._fixed + max(self._scale - scale, 0) * self._largest_counted
            room = ((window - _reserve(window)) / _MARGIN - fixed) / max(self._scale, scale) / _UNMEASURED_MARGIN
        return min(policy["max_context_tokens"], int(room * 0.98))

    def check(self, context, policy):
        """Returns whether the window is what bounds the context."""
        window = self._window(policy, self._named_window)
        if not self._window_after_refusal:
            assert context.usage.model_window_tokens == window, "the session has another window"
        # A session keeps a sixteenth of the window, whatever it is told.
        if not self._largest_counted or self._fixed + self._scale * window / 16 > window - _reserve(window):
            return False
        assert self.count(context) + _reserve(window) <= window, "promise 3: the request passes the model's window"
        return context.usage.history_tokens * self._scale + self._fixed > window

    def _window(self, policy, shown):
        window = policy["model_window_tokens"] or self._default_window
        return min(window, shown or window)

    def _note_counted(self, context):
        self._largest_counted = max(self._largest_counted, context.usage.context_tokens)
