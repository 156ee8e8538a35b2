"""What each kind of thing is worth when a memory is short of room. Only the ratios matter; 1 is an ordinary note."""

from typing import NamedTuple

# The user's sentences.
STANDING_RULE = 8.0
STATEMENT = 5.0
QUESTION = 3.6
BARE_REPLY = 3.0  # such as "yes"
LONG_MESSAGE = 1.7  # a sentence in the middle of one
PASTED_PROSE = 1.1
PASTED_BULK = 0.3
ATTACHMENT_MARK = 5.0

# State now.
UNDER_WAY = 8.0
OPEN_TODO = 8.0
CLOSED_TODO = 0.7
RUNNING_JOB = 8.0
PLAN = 2.2
CHANGED_FILE = 2.4
CHECK = 1.8
OUTDATED_CHECK = 0.45  # a factor, for one that edits and other checks have followed
ACTION = 2.6
SHELL_ACTION = 1.0
REPEATED_ACTION = 4.0

# The assistant's sentences.
ANSWER_LEAD = 2.6
NUMBERED_ITEM = 2.0  # the user may come back to it by its number
CLOSING_QUESTION = 2.0
LINE_LEAD = 1.5
SENTENCE = 1.25
REMARK = 1.2
NARRATION = 0.45  # "Let me look at the tests."
CODE_LINE = 0.45
GIVES_A_REASON = 1.3  # a factor
REPORT = 0.6  # a factor, for a sub-agent's sentences
HALF_WORTH_AT_DEPTH = 1_500  # tokens into one message

# Other notes.
REFUSED_CALL = 3.0
FAILED_CALL = 1.1
SLIP = 0.3  # a failed read or edit, which was most likely tried again
RECORD = 1.4
ROWS = 0.9
MORE_OF_A_RECORD = 0.75  # a factor for each further piece
EARLIER_FAILED_CHECK = 0.8
COMMAND = 0.6
DELEGATION = 2.0
EDIT = 0.4
LOOK = 0.3
EARLIER_INSTRUCTION = 1.5
GAP = 9.0

# A model's lines, by label.
WRITTEN = {"Goal": 4.0, "Open": 4.0, "Preference": 6.0, "Decided": 5.0, "Refused": 5.0, "Dead end": 4.5}
OTHER_WRITTEN = 3.5

IN_FOCUS = 4.0  # a factor, for a sentence with a word that the caller asked to focus on
USUAL_RARITY = 0.35  # a user's sentence whose words are more common than this is routine, and worth less
NOTHING_NEW = 0.2  # a factor, for a note whose words are all in the memory already
USUALLY_NEW = 0.55  # about the share of new words that a note needs for its full worth


class Ageing(NamedTuple):
    """How worth follows age, in tokens of history."""

    bonus: float  # for the very newest
    bonus_half_life: int
    half_worth_at: int


AGEING_OF_WORDS = Ageing(0.6, 20_000, 5_000_000)
AGEING_OF_STATE = Ageing(1.0, 20_000, 200_000)
AGEING_OF_NOTES = Ageing(1.5, 5_000, 300_000)

# Shares of the room that a part may take before the others have had their turn.
SHARE_OF_WORDS, SHARE_OF_STATE, SHARE_OF_NOTES = 0.6, 0.45, 0.75
SHARE_OF_IDENTIFIERS = 0.14
ROOM_FOR_THAT_SHARE = 6_000  # in less, identifiers get a smaller share

# Points for a message that names an identifier. They halve as history passes.
NAMED_BY_USER = 2.0
NAMED_IN_CALL = 2.0
NAMED_IN_REPLY = 1.5
NAMED_IN_EDIT = 1.2
SEEN_IN_OUTPUT = 0.8
NAMES_IN_A_PLAIN_OUTPUT = 150  # in a longer list, each counts for less
POINTS_HALF_LIFE = 60_000
