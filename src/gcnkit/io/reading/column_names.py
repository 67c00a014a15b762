"""The column names that tools and people use for endpoints, ids and kinds of node."""

import re
from collections.abc import Sequence

from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import match_columns, normalize_name, strip_type_suffix, to_snake_case

MIN_TIMESTAMP = 1e8  # A column without a name holds times if its numbers reach this.

# Earlier tiers win: a table with "source" and "target" may also have "start_id" or "node1".
_ENDPOINT_TIERS = tuple(
    [tuple(pair.split("/")) for pair in tier.split()]
    for tier in (
        "source/target src/dst from/to source/destination src/dest src/tgt src/trg",
        "startid/endid startnode/endnode origin/destination origin/dest sender/receiver "
        "sender/recipient head/tail subject/object node1/node2 nodea/nodeb id1/id2 vertex1/vertex2",
    )
)
_COMMON_COLUMN_NAME = re.compile(
    "(weight|label|class|split|type|date|time|timestamp|person|friend|user|item|product|customer"
    "|follower|followee|followed|parent|child|citing|cited|author|paper|page|account|employee"
    "|manager|buyer|seller|caller|callee|gene|protein|city|actor|movie|left|right)[12ab]?"
)
# Two columns name different kinds of node if one is an object, and the other an agent or object.
_AGENT_NOUN = re.compile(
    "user|customer|client|member|person|author|actor|student|patient|reviewer|player|viewer|reader"
    "|listener|visitor|shopper|voter|donor|investor|researcher|director|inventor"
)
_OBJECT_NOUN = re.compile(
    "item|product|movie|film|book|song|track|artist|album|video|game|anime|article|paper|post|tag"
    "|business|restaurant|store|hotel|venue|course|club|group|event|project|recipe|playlist|order"
    "|basket|session|document|word|topic|genre|category|drug|disease|gene|merchant|job|skill|sku"
    "|asin|isbn|app|repo|ingredient|location|poi|publication|keyword|organization|company"
)
# A column with one of these words names a node's role in the edge, and not its kind.
_ROLE_WORD = re.compile(
    "source|target|src|dst|from|to|start|end|left|right|first|second|other|related|similar|next"
    "|prev(ious)?|parent|child|follow.*|friend|neighbou?r|manager|boss|supervisor|mentor|mentee"
    "|cit(ing|ed)|ref.*|buyer|seller|call(er|ee)|pay(er|ee)|trust.*|lender|borrower|winner|loser"
    "|home|away|contact|partner|peer|node|vertex|[a-z]|[a-z]*[0-9]"
)
_ID_NAMES = ("id", "nodeid", "vertexid")
_ABBREVIATIONS = {"uid": "user", "iid": "item", "mid": "movie"}
_ID_SUFFIX = re.compile(r"_?ids?$|_(no|nr|num|number|idx|index|key|code|name)$")
_NEO4J_MARKER = re.compile(r":\s*(id|start_id|end_id)\s*(?:\((.*)\))?\s*$", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?([0-9][0-9.,]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def normalize_column_name(name: str) -> str:
    """Remove case, punctuation and a database's type suffix: ``~From:int`` gives ``from``."""
    if marker := _NEO4J_MARKER.search(name):
        return {"start_id": "source", "end_id": "target"}.get(marker[1].lower(), "id")
    return re.sub(r"[\W_]", "", strip_type_suffix(normalize_name(name)))


def is_number(cell: str | None) -> bool:
    return cell is not None and _NUMBER.fullmatch(cell) is not None


def find_endpoint_pairs(columns: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (source, target) columns that the names suggest. Several pairs are ambiguous."""
    keys = {column: normalize_column_name(column) for column in columns if not is_number(column)}

    def find_columns(word: str) -> list[str]:
        pattern = re.compile(f"(node|id)?{word}(node|vertex)?(id)?")
        return [column for column, key in keys.items() if pattern.fullmatch(key)]

    for tier in _ENDPOINT_TIERS:
        sources = [find_columns(word) for word, _ in tier]
        targets = [find_columns(word) for _, word in tier]
        pairs = [(a, b) for k in range(len(tier)) for a in sources[k] for b in targets[k]]
        pairs = pairs or [(a, b) for x in sources for a in x for y in targets for b in y]
        if pairs:
            return list(dict.fromkeys([pair for pair in pairs if _is_marked(pair[0])] or pairs))
    return []


def is_target_name(column: str) -> bool:
    return bool(find_endpoint_pairs(["source", "sender", column]))


def is_source_name(column: str) -> bool:
    return bool(find_endpoint_pairs([column, "target", "receiver"]))


def find_id_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns that are named as the id. A database's own id column excludes others."""
    named = [name for name in columns if normalize_column_name(name) in _ID_NAMES]
    return [column for column in named if _is_marked(column)] or named


def is_id_like_name(column: str) -> bool:
    key = normalize_column_name(column)
    return key in ("node", "vertex", "name", "key") or key.endswith("id")


def is_common_column_name(cell: str) -> bool:
    """Return whether ``cell`` is more likely to name a column than a node."""
    return _COMMON_COLUMN_NAME.fullmatch(normalize_column_name(cell)) is not None


def is_known_header(cells: Sequence[str], role: str, options: ReadOptions) -> bool:
    """Return whether a row has the usual column names of ``role``, or those in ``options``."""
    option_names = ("src", "dst", "weight") if role == "edges" else ("id",)
    names = [getattr(each, name) for each in (options, options.saved) for name in option_names]
    if any(name and match_columns(cells, name) for name in names):
        return True
    if role == "edges":
        return bool(find_endpoint_pairs(cells))
    return not is_number(cells[0]) and bool(find_id_columns(cells))


def get_declared_id_space(column: str) -> str | None:
    """Return ``Actor`` for Neo4j's ``:START_ID(Actor)``."""
    marker = _NEO4J_MARKER.search(column)
    return (marker[2] or None) if marker else None


def get_entity_name(column: str) -> str:
    """Return the kind of node that a column names: ``movieId`` and ``Movies`` give ``movie``."""
    name = to_snake_case(get_declared_id_space(column) or column)
    name = _ABBREVIATIONS.get(name, name).removesuffix("_token")  # RecBole's user_id:token
    name = _ID_SUFFIX.sub("", name).removeprefix("id_")
    return name if name.endswith("ss") else name.removesuffix("s")


def compare_entities(first: str, second: str) -> str | None:
    """Return whether two column names mean ``different`` kinds of node or the ``same`` kind.

    ``ambiguous`` is for two unrelated id columns, such as ``shop_id`` and ``brand_id``. None means
    that the names give no evidence.
    """
    entities = get_entity_name(first), get_entity_name(second)
    first_words, second_words = (set(entity.split("_")) for entity in entities)
    if first_words & second_words or any(map(_ROLE_WORD.fullmatch, first_words | second_words)):
        return "same"
    object_count = sum(bool(_OBJECT_NOUN.fullmatch(entity)) for entity in entities)
    agent_count = sum(bool(_AGENT_NOUN.fullmatch(entity)) for entity in entities)
    if object_count and object_count + agent_count == 2:
        return "different"
    has_suffixes = all(_ID_SUFFIX.search(to_snake_case(name)) for name in (first, second))
    return "ambiguous" if has_suffixes else None


def _is_marked(column: str) -> bool:
    """Return whether a graph database reserves this column name."""
    return column.startswith("~") or _NEO4J_MARKER.search(column) is not None
