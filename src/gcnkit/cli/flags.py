"""Convert Python keywords to command-line flags, in messages and in repeatable commands."""

import ast
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from gcnkit.options.reading import ReadOptions
from gcnkit.tasks.embeddings.options import EmbeddingOptions
from gcnkit.tasks.graphs.options import GraphOptions
from gcnkit.tasks.links.options import LinkOptions
from gcnkit.tasks.nodes.options import NodeOptions
from gcnkit.tasks.text.options import TextOptions

# `keyword` or `keyword=literal`. Between single quotes, it is part of a quoted user value.
_KEYWORD_MENTION = re.compile(r"(?<![\w`])(?<!')`([a-z][a-z0-9_]*)(?:=([^`\n]+))?`(?![\w`])")
_OPTION_CLASSES = (
    ReadOptions, NodeOptions, LinkOptions, EmbeddingOptions, GraphOptions, TextOptions,
)  # fmt: skip
_COMMAND_KEYWORDS = (
    "baselines data features format graph_id graphs json label node nodes out overwrite pairs "
    "report resume runs smiles split text time top word2vec"
)
# Any other name in backticks, such as a method or a positional argument, is printed as it is.
FLAG_KEYWORDS = frozenset(_COMMAND_KEYWORDS.split()).union(
    option.name for options in _OPTION_CLASSES for option in fields(options)
)
# Without these, a repeated command starts from the beginning and writes to a new directory.
_NOT_REPEATED = ("out", "overwrite", "resume")


def replace_keywords_with_flags(message: str) -> str:
    """Return ``message`` with each keyword in backticks spelled as its flag.

    >>> replace_keywords_with_flags('Lower `top_k`, or use `recipe="paper"` and `directed=True`.')
    'Lower --top-k, or use --recipe paper and --directed.'
    """
    return _KEYWORD_MENTION.sub(_format_mention, message)


def format_command(name: str, arguments: Mapping[str, Any]) -> str:
    """Return the shell command that repeats a run.

    Args:
        arguments: The command function's ``locals()``. The first is the positional argument.
            Option dataclasses contribute the fields that differ from their defaults.
    """
    (_, source), *keywords = arguments.items()
    words = ["gcnkit", name, f"./{source}" if str(source).startswith("-") else str(source)]
    for keyword, value in keywords:
        given = {} if value is False else {keyword: value}
        if is_dataclass(value):
            given = {
                option.name: getattr(value, option.name)
                for option in fields(value)
                if getattr(value, option.name) != option.default
            }
        for option, option_value in given.items():
            if option_value is not None and option not in _NOT_REPEATED:
                words += iterate_flag_words(option, option_value)
    return shlex.join(words)


def iterate_flag_words(keyword: str, value: Any) -> Iterator[str]:
    """Yield the unquoted arguments that set ``keyword`` to ``value``."""
    flag = keyword.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
        return
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    for item in map(str, value if isinstance(value, tuple | list) else [value]):
        yield from [f"--{flag}={item}"] if item.startswith("-") else [f"--{flag}", item]


def _format_mention(match: re.Match[str]) -> str:
    keyword, literal = match.groups()
    if keyword not in FLAG_KEYWORDS:
        return match[0]
    flag = "--" + keyword.replace("_", "-")
    if literal is None:
        return flag
    try:
        value = ast.literal_eval(literal)
    except ValueError, SyntaxError:  # A placeholder, as in `time=COLUMN`.
        return f"{flag} {literal}"
    if value is ...:
        return flag
    if value in ((), []):
        value = ""
    return f"no {flag}" if value is None else shlex.join(iterate_flag_words(keyword, value))
