import inspect
import re
from dataclasses import is_dataclass
from typing import get_args

import pytest

from gcnkit.cli.app import COMMANDS
from gcnkit.cli.flags import FLAG_KEYWORDS, replace_keywords_with_flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Lower `top_k`.", "Lower --top-k."),
        ("`directed=True` or `directed=False`", "--directed or --no-directed"),
        ("`ignore=['a', 'b c']`", "--ignore a --ignore 'b c'"),
        ('`type={"zip": "category"}`', "--type zip=category"),
        ("`time=COLUMN`", "--time COLUMN"),
        ("`missing=['-1']`", "--missing=-1"),
        ("`where=[]`", "--where ''"),
        ("Call `fit` on `graph`.", "Call `fit` on `graph`."),
        ("There is no column '`id`'.", "There is no column '`id`'."),
    ],
)
def test_keywords_become_flags(message, expected):
    assert replace_keywords_with_flags(message) == expected


@pytest.mark.parametrize("command", COMMANDS.values())
def test_every_command_keyword_is_a_known_flag(command):
    for name, parameter in inspect.signature(command).parameters.items():
        is_group = any(map(is_dataclass, get_args(parameter.annotation)[:1]))
        if parameter.kind is parameter.KEYWORD_ONLY and not is_group:
            assert name.removeprefix("no_") in FLAG_KEYWORDS


@pytest.mark.parametrize("command", ["nodes", "graphs", "text"])
def test_help_lists_label_and_column_flags_once(run_cli, command):
    out = run_cli(f"{command} --help").out
    flags = re.findall(r"^  (--[a-z-]+)", out, re.MULTILINE)
    assert len(flags) == len(set(flags))
    assert {"--positive", "--threshold", "--type", "--thousands", "--decimal"} <= set(flags)
    assert "--date-format" in flags
    assert ("--coverage" in flags) == ("--layout" in flags) == (command != "text")
    assert "Default: cpu." in " ".join(out.split("--device")[1].split("\n  --")[0].split())
