"""The base class of every trained network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

type ParameterGroup = Literal["input", "hidden", "other"]


@dataclass(frozen=True)
class ModelConfig:
    """A network's sizes and dropout rates.

    Attributes:
        inputs: The width of each input matrix.
        layers: The number of hops.
        channels: The number of matrices in its graph operator.
        rectify_inputs: Whether a ReLU follows the first linear map of a residual network.
        node_dropout: The rate at which a node's whole row of features is dropped.
    """

    inputs: tuple[int, ...]
    hidden: int
    outputs: int
    layers: int
    channels: int = 1
    bias: bool = True
    rectify_inputs: bool = False
    dropout: float = 0.0
    input_dropout: float = 0.0
    node_dropout: float = 0.0


class Network(torch.nn.Module):
    """A module whose float32 parameters have model file keys and optimizer groups.

    The parameters require gradients only during ``train_network``.

    Attributes:
        weights: The parameters by key, including those of child networks.
        parameter_groups: The group of each key. ``input`` takes the weight decay of
            ``Schedule.decay == "first"``, and ``hidden`` the update of ``Schedule.orthogonal``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights: dict[str, Tensor] = {}
        self.parameter_groups: dict[str, ParameterGroup] = {}

    def add_weight(self, key: str, value: Tensor, group: ParameterGroup = "other") -> None:
        self.parameter_groups[key] = group
        self.weights[key] = parameter = torch.nn.Parameter(value, requires_grad=False)
        self.register_parameter(_format_parameter_name(key), parameter)

    def add_network(self, name: str, child: Network) -> None:
        """Register ``child`` as the attribute ``name``, and adopt its keys and groups."""
        self.add_module(name, child)
        self.weights |= child.weights
        self.parameter_groups |= child.parameter_groups

    def assign_weights(self, values: Mapping[str, Tensor]) -> None:
        """Replace every parameter by one that shares the memory of its tensor in ``values``."""
        parameters = {key: torch.nn.Parameter(values[key], False) for key in self.weights}
        for network in self.modules():
            if isinstance(network, Network):
                for key in network.weights:
                    network.weights[key] = parameters[key]
                    if hasattr(network, name := _format_parameter_name(key)):
                        network.register_parameter(name, parameters[key])

    def load_weights(self, arrays: Mapping[str, np.ndarray], device: torch.device) -> Self:
        """Copy ``arrays`` to ``device`` as the parameters. Other keys are ignored."""
        self.assign_weights({key: torch.tensor(arrays[key], device=device) for key in self.weights})
        return self

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return a copy of each parameter, by key."""
        return {key: weight.numpy(force=True).copy() for key, weight in self.weights.items()}


def _format_parameter_name(key: str) -> str:
    """Return an attribute name for ``key`` that has no dot and shadows no method."""
    return f"weight_{key.replace('.', '_')}"
