"""Recall: ranked search of one session. A store only maps terms to messages; all judgement is here."""
