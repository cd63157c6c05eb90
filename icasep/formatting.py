"""Option names, counts and lists as they appear in messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby
from typing import Any

MAX_LISTED_ITEMS = 8
_uses_python_names = ContextVar("uses_python_names", default=False)
_IRREGULAR_FLAGS = {"n_components": "-n", "method": "-m", "sample_rate": "--rate"}


@contextmanager
def use_python_option_names() -> Iterator[None]:
    """Make messages name options as keyword arguments. By default they name the command's flags."""
    token = _uses_python_names.set(True)
    try:
        yield
    finally:
        _uses_python_names.reset(token)


def format_option(name: str, value: object = None) -> str:
    """Spell the option `name` as the user would write it: `--max-iter 50`, or `max_iter=50` in Python."""
    if _uses_python_names.get():
        return name if value is None else f"{name}={value!r}"
    flag = _IRREGULAR_FLAGS.get(name, f"--{name.replace('_', '-')}")
    return flag if value is None else f"{flag} {value}"


def select_for_caller(*, command: str, python: str) -> str:
    """Select the text that suits the caller, for a remedy that is not the same option in both."""
    return python if _uses_python_names.get() else command


def format_count(count: int, noun: str) -> str:
    """Format as `1 source` or `1,200 sources`."""
    return f"{count:,} {_pluralize(noun, count)}"


def format_list(items: Sequence[Any], max_items: int = MAX_LISTED_ITEMS) -> str:
    """Join the first `max_items` items with commas, and count the remainder."""
    listed = ", ".join(map(str, items[:max_items]))
    return listed if len(items) <= max_items else f"{listed} and {len(items) - max_items} more"


def format_numbers(noun: str, is_selected: Iterable[bool]) -> str:
    """Format the 1-based positions of the true flags, as in `sources 1, 2 and 5-9`."""
    groups = groupby(enumerate(is_selected, 1), key=lambda pair: bool(pair[1]))
    ranges = [[number for number, _ in group] for flag, group in groups if flag]
    items: list[str] = []
    for numbers in ranges:
        items += [f"{numbers[0]}-{numbers[-1]}"] if len(numbers) > 2 else map(str, numbers)
    if 1 < len(items) <= MAX_LISTED_ITEMS:
        text = f"{', '.join(items[:-1])} and {items[-1]}"
    else:
        text = format_list(items)
    return f"{_pluralize(noun, sum(map(len, ranges)))} {text}"


def _pluralize(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"
