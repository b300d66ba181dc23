"""Mistakes that a person can mend. They are shown as one line, never as a traceback."""


class UserError(Exception):
    """Bad input or settings: exit status 1."""


class UsageError(UserError):
    """Arguments that do not go together: exit status 2."""


class PageError(UserError):
    """What came from the engine is not a page that kvgauge can read."""
