"""All terminal output. Data is never wrapped, and markup or control codes in it have no effect."""

import os
import re
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

lazy from cyclopts.help import HelpPanel
lazy from rich import progress
lazy from rich.console import Console, ConsoleOptions

from gcnkit.cli.flags import replace_keywords_with_flags
from gcnkit.cli.process import is_first_rank
from gcnkit.errors import GcnkitWarning

# Control codes, line separators and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_REDRAW_INTERVAL_SECONDS = 0.1
_MAX_COLUMN_WIDTH = 30
_HELP_INDENT, _MIN_HELP_WIDTH, _MAX_HELP_WIDTH = 27, 60, 100


def print_lines(*lines: str) -> None:
    _write_lines(sys.stdout, lines)


def print_error(message: str) -> None:
    _write_lines(sys.stderr, f"gcnkit: {replace_keywords_with_flags(message)}".split("\n"))


def print_notes(notes: Iterable[str]) -> None:
    print_lines(*(f"- {replace_keywords_with_flags(note)}" for note in notes))


def print_table(rows: Sequence[Sequence[str]], *, right_align: bool = False) -> None:
    """Print indented columns. ``right_align`` applies to every column but the first."""
    columns = zip(*rows, strict=True)
    widths = [min(max(map(len, cells)), _MAX_COLUMN_WIDTH) for cells in columns]
    align = str.rjust if right_align else str.ljust
    for first, *others in rows:
        cells = (align(cell, width) for cell, width in zip(others, widths[1:], strict=True))
        print_lines("  ".join(["", first.ljust(widths[0]), *cells]).rstrip())


def print_help_panel(
    console: Console, options: ConsoleOptions, panel: HelpPanel, hidden: tuple[str, ...] = ()
) -> None:
    """Print one group of ``--help``, without the ``hidden`` flags.

    Cyclopts's own formatter imports Markdown and table renderers, which is slow.
    """
    if not panel.entries:
        return
    width = min(max(options.max_width, _MIN_HELP_WIDTH), _MAX_HELP_WIDTH)
    lines = [f"{panel.title}:"]
    for entry in panel.entries:
        if set(entry.names) & set(hidden):
            continue
        description = getattr(entry.description, "primary_renderable", entry.description or "")
        words = replace_keywords_with_flags(str(description)).split()
        if entry.choices:
            words.append(f"One of: {', '.join(entry.choices)}.")
        if entry.default:
            words.append(f"Default: {entry.default}.")
        if entry.required:
            words.append("Required.")
        names = f"  {' '.join(entry.display_labels_with_metavar)} ".ljust(_HELP_INDENT)
        lines += textwrap.wrap(
            " ".join(words),
            width,
            initial_indent=names,
            subsequent_indent=" " * _HELP_INDENT,
            break_on_hyphens=False,
        ) or [names]
    print_lines(*lines, "")


@contextmanager
def print_warnings_as_notes() -> Iterator[None]:
    """Print each distinct ``GcnkitWarning`` of the block once, as a note."""
    show_default, printed = warnings.showwarning, set()

    def show_warning(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if not issubclass(category, GcnkitWarning):
            show_default(message, category, *args, **kwargs)
        elif str(message) not in printed:
            printed.add(str(message))
            print_notes([str(message)])

    with warnings.catch_warnings():
        warnings.simplefilter("always", GcnkitWarning)
        warnings.showwarning = show_warning
        yield


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield a callback of the completed fraction and a caption. Only a terminal gets a bar.

    The bar appears at the first call, so that notes can be printed until then.
    """
    if not (sys.stderr.isatty() and is_first_rank()):
        yield lambda fraction, caption: None
        return
    bar = progress.Progress(
        progress.BarColumn(bar_width=30),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    # The total exceeds 1 because Rich stops the clock of a completed task.
    task, next_redraw = bar.add_task("", total=1.001), 0.0

    def update_progress(fraction: float, caption: str) -> None:
        nonlocal next_redraw
        if (now := time.monotonic()) >= next_redraw:
            next_redraw = now + _REDRAW_INTERVAL_SECONDS
            bar.update(task, completed=fraction, description=caption, refresh=True)
            bar.start()

    try:
        yield update_progress
    finally:
        if bar.live.is_started:
            bar.stop()


def _write_lines(stream: TextIO, lines: Iterable[str]) -> None:
    escaped = (_CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], x) for x in lines)
    text, encoding = "".join(f"{line}\n" for line in escaped), stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. The run continues and writes its results.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
