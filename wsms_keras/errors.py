"""The errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """An argument or a file is wrong. The message says what would work."""


class JobError(RuntimeError):
    """Training or an export could not finish. What was on disk before is intact."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name}={value!r} must be a whole number, {least} or more.")
