"""The root of fanin's errors. It lives here because `tracing` raises it too, and may not import the engine."""


class FaninError(Exception):
    """Every error that fanin raises derives from this one."""


class Recorded(FaninError):
    """An exception as a store remembers it. Its message begins with the name of the type that was raised."""


def printable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot carry: one of them would cost a commit or a batch of spans."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def describe(error: BaseException) -> str:
    """An error's type and message, as steps, logs and spans show it."""
    if isinstance(error, Recorded):
        return str(error)
    try:
        message = str(error)
    except Exception:
        message = ""
    return printable(f"{type(error).__name__}: {message}" if message else type(error).__name__)
