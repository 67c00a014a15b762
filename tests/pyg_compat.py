"""Make PyTorch Geometric 2.8 usable as a reference on Python 3.15 and torch 2.16."""

import inspect
import typing
from importlib import import_module
from unittest.mock import patch

import torch


def import_pyg():
    """Import and return `torch_geometric`, supplying the two interfaces that it still expects.

    It applies `torch.jit.script`, which torch 2.16 removed, to two dataclasses at import. Its
    layers call `typing._eval_type` without `type_params`, which Python 3.15 requires.
    """
    with patch.object(torch.jit, "script", lambda target: target, create=True):
        module = import_module("torch_geometric")
    if "type_params" in inspect.signature(typing._eval_type).parameters:
        module.inspector.eval_type = evaluate_annotation
    return module


def evaluate_annotation(annotation, namespace):
    if isinstance(annotation, str):
        annotation = typing.ForwardRef(annotation)
    return typing._eval_type(annotation, namespace, None, type_params=())
