"""The errors that a user can act on. The command line prints them without a traceback."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """An argument or a file is wrong. The message says what would work.

    Example:
        >>> try:
        ...     wk.create_model("nin", classes=1)
        ... except wk.InputError as error:
        ...     print(error)
        classes=1 must be a whole number, 2 or more.
    """


class JobError(RuntimeError):
    """Training or an export could not finish. What was on disk before is intact.

    Example:
        >>> try:
        ...     wk.train("nin", "digits", options={"width": 0.1}, learning_rate=1e30, verbose=False)
        ... except wk.JobError as error:
        ...     print(str(error).partition(" in ")[0])
        The loss became NaN or infinite
    """


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name}={value!r} must be a whole number, {least} or more.")


def check_number(name: str, value: Any, least: float = 0, most: float = math.inf) -> None:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        span = f"from {least:g} to {most:g}" if most < math.inf else f"of {least:g} or more"
        raise InputError(f"{name}={value!r} must be a number {span}.")
