"""The flags and groups of flags that commands share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import ArgumentCollection, Group, Parameter, Token

from gcnkit.cli.terminal import print_help_panel
from gcnkit.options.columns import ColumnOptions
from gcnkit.options.reading import ReadOptions
from gcnkit.tasks.embeddings.options import EmbeddingOptions
from gcnkit.tasks.graphs.options import GraphOptions
from gcnkit.tasks.links.options import LinkOptions
from gcnkit.tasks.nodes.options import NodeOptions
from gcnkit.tasks.text.options import TextOptions

TableFormat = Literal["csv", "parquet"]
Switch = Annotated[bool, Parameter(negative=())]


def parse_integer(_: Any, tokens: Sequence[Token]) -> int:
    """Convert a flag outside the training group, where Cyclopts would round a fraction."""
    try:
        return int(tokens[0].value)
    except ValueError:
        raise ValueError(f"{tokens[0].value} is not an integer.") from None


def _reject_fractions(arguments: ArgumentCollection) -> None:
    """Cyclopts would read ``--layers 2.5`` as 2."""
    for argument in arguments:
        for token in argument.tokens:
            if type(argument.value) is int and float(token.value) % 1:
                raise ValueError(f"{argument.name} must be an integer, got {token.value}.")


_RESULTS, _READING = Group.create_ordered("Results"), Group.create_ordered("Reading")


def _build_training_parameter(*hidden: str) -> Parameter:
    """Expose a task's options as flags. ``hidden`` flags, which it rejects, are not in the help."""
    formatter = partial(print_help_panel, hidden=hidden)
    group = Group.create_ordered("Training", validator=_reject_fractions, help_formatter=formatter)
    # The reading group has the column options, and the readers attach them to the tables.
    column_options = "|".join(option.name for option in fields(ColumnOptions))
    return Parameter(name="*", group=group, parse=f"^(?!({column_options})$)")


_TRAINING = _build_training_parameter()
_EMBEDDING = _build_training_parameter("--hidden", "--dropout", "--patience", "--batch-size")
_TEXT = _build_training_parameter("--batch-size", "--coverage")


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Where results go.

    Attributes:
        out: The directory for the results. By default a new gcnkit-run-N.
        overwrite: Replace the earlier results in that directory.
        format: The format of the tables that are written.
    """

    out: Path | None = None
    overwrite: Switch = False
    format: TableFormat = "csv"


@dataclass(frozen=True, kw_only=True)
class RunOptions(OutputOptions):
    """Where the results of training go.

    Attributes:
        resume: Continue the same command's unfinished run in --out, from its last checkpoint.
    """

    resume: Switch = False


@dataclass(kw_only=True)
class TableReadOptions(ColumnOptions):
    """The reading options that apply to a single table.

    Attributes:
        id: The column that names each document. By default the column id, or else the row number.
        ignore: Columns to drop, such as an id column whose values repeat.
        where: Keep only the rows with COLUMN=VALUE. Repeat it for more values or columns.
        encoding: The encoding of a text file, such as cp1252 or utf-16; by default UTF-8.
        sep: The separator of a text table: one character or tab.
        header: none, if the table does not start with column names. They are then column_1 and on.
        sheet: The sheet to read from a workbook.
    """

    id: str | None = None
    ignore: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    encoding: str | None = None
    sep: str | None = None
    header: Literal["none"] | None = None
    sheet: str | None = None


Edges = Annotated[
    Path,
    Parameter(help="An edge table, a graph file, a matrix, a zip archive or a prepared graph."),
]
Device = Annotated[
    str,
    Parameter(help="Where to compute: cpu, cuda, cuda:N, or auto for a GPU where it is faster."),
]
Memory = Annotated[
    str | None,
    Parameter(help="The memory to plan for, such as 8GB. By default the machine's or container's."),
]
Nodes = Annotated[Path | None, Parameter(help="A table with a row for each node.")]
Features = Annotated[
    Path | None,
    Parameter(help="A matrix with a row for each row of the node table, or JSON lists of indices."),
]
Split = Annotated[
    str | None,
    Parameter(
        help="A column of train, val and test; or random. By default such a column if there is "
        "one, else a random split."
    ),
]
Pairs = Annotated[
    Path | None,
    Parameter(help="A table of pairs of ids, to be scored in place of each node's best new links."),
]
TopK = Annotated[
    int | None,
    Parameter(
        help="How many new links to recommend for each node. By default as many as at the fit.",
        converter=parse_integer,
    ),
]
Graphs = Annotated[
    Path | None, Parameter(help="Beside a table of edges, a table with a row for each graph.")
]
GraphId = Annotated[
    str | None, Parameter(help="The column that says which graph an edge or a node belongs to.")
]
Smiles = Annotated[str | None, Parameter(help="The column of SMILES, if it cannot be inferred.")]
NoReport = Annotated[bool, Parameter(negative=(), help="Do not write report.html.")]
Word2vec = Annotated[
    bool,
    Parameter(name="--word2vec", negative=(), help="Also write the vectors as word2vec text."),
]
Output = Annotated[OutputOptions, Parameter(name="*", group=_RESULTS)]
Run = Annotated[RunOptions, Parameter(name="*", group=_RESULTS)]
Reading = Annotated[ReadOptions, Parameter(name="*", group=_READING)]
TableReading = Annotated[TableReadOptions, Parameter(name="*", group=_READING)]
NodeTraining = Annotated[NodeOptions, _TRAINING]
LinkTraining = Annotated[LinkOptions, _TRAINING]
EmbeddingTraining = Annotated[EmbeddingOptions, _EMBEDDING]
GraphTraining = Annotated[GraphOptions, _TRAINING]
TextTraining = Annotated[TextOptions, _TEXT]

# The value of each group when none of its flags is given.
OUTPUT, RUN = OutputOptions(), RunOptions()
READING, TABLE_READING = ReadOptions(), TableReadOptions()
NODE_TRAINING, LINK_TRAINING, GRAPH_TRAINING = NodeOptions(), LinkOptions(), GraphOptions()
EMBEDDING_TRAINING, TEXT_TRAINING = EmbeddingOptions(), TextOptions()
