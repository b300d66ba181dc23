"""Numbers as they are said, and sentences as they are joined."""

UNKNOWN = "unknown"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:.2f}x" if ratio < 1 else f"{ratio:.1f}x"


def number(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"{amount:,.0f}" if amount >= 10 else f"{round(amount, 1 if amount >= 1 else 2):g}"


def count(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if number(amount) == '1' else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 180:
        return f"{number(seconds)} s"
    return f"{number(seconds / 60)} min" if seconds < 3 * 3600 else f"{number(seconds / 3600)} h"


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def joined(opening: str, sentence: str) -> str:
    return f"{opening} {sentence[:1].lower()}{sentence[1:]}"
