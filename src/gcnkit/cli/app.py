"""The list of commands, and the mapping from exceptions to messages and exit statuses."""

import atexit
import gc
from collections.abc import Callable, Sequence
lazy from importlib.metadata import version

from cyclopts import App, CycloptsError, Group, Parameter

from gcnkit.cli import data_commands, model_commands, training_commands
from gcnkit.cli.process import get_rank_count, require_single_rank
from gcnkit.cli.terminal import print_error, print_help_panel, print_warnings_as_notes
from gcnkit.errors import GcnkitError, InputError

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training_commands.run_demo,
    "nodes": training_commands.run_nodes,
    "links": training_commands.run_links,
    "embed": training_commands.run_embed,
    "graphs": training_commands.run_graphs,
    "text": training_commands.run_text,
    "predict": model_commands.run_predict,
    "explain": model_commands.run_explain,
    "inspect": data_commands.run_inspect,
    "prepare": data_commands.run_prepare,
    "reproduce": training_commands.run_reproduce,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. ``arguments`` default to ``sys.argv``."""
    if arguments is None:
        atexit.register(gc.freeze)  # Skips the garbage collection at interpreter exit.
    try:
        with print_warnings_as_notes():
            app = _build_app()
            if get_rank_count() > 1:
                for name in {*app.parse_commands(arguments)[0]} - {"nodes", "predict"}:
                    require_single_rank(f"gcnkit {name}")
            app(arguments)
    except CycloptsError as error:
        print_error(f"{error}\nSee: {' '.join(['gcnkit', *(error.command_chain or ()), '--help'])}")
        return 2
    except InputError as error:
        print_error(str(error))
        return 2
    except (GcnkitError, OSError) as error:
        print_error(str(error))
    except MemoryError:
        print_error("Out of memory. Use a smaller graph or network, or a machine with more memory.")
    except KeyboardInterrupt:
        print_error("Interrupted. Nothing was written.")
    else:
        return 0
    finally:
        if arguments is not None:  # The calling process continues, so undo any gc.freeze.
            gc.unfreeze()
    return 1


def _build_app() -> App:
    app = App(
        name="gcnkit",
        help="Graph convolutional networks: from tables to predictions.",
        version=lambda: f"gcnkit {version('gcnkit')}",
        group_parameters=Group.create_default_parameters("Options"),
        help_format="plaintext",
        help_formatter=print_help_panel,
        default_parameter=Parameter(negative_iterable=(), show_default=_format_default),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for index, (name, command) in enumerate(COMMANDS.items()):
        app.command(command, name=name, sort_key=index)
    return app


def _format_default(value: object) -> str | None:
    return None if value in (None, ()) or isinstance(value, bool) else str(value)
