"""Two ranks over gloo, on loopback. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import gcnkit
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.preprocessing.examples import Examples
from gcnkit.tasks.nodes import candidates
from gcnkit.tasks.nodes.model import NodeDataset, NodeModel
from gcnkit.tasks.nodes.recipes import RECIPES
from gcnkit.tasks.nodes.training import MiniBatchModule
from gcnkit.training.distributed import SINGLE_PROCESS, ProcessGroup
from gcnkit.training.objectives import ClassificationObjective
from gcnkit.transforms.inputs import TrainingInputs

# With batches of one node, the second rank's shard is empty.
CASES = [("paper", 7), ("labels", 5), ("diffusion", 3), ("residual", 1)]
OPTIONS = {"dropout": 0, "input_dropout": 0, "hidden": 8, "layers": 2, "fanout": [3, 2]}


def build_graph():
    graph = gcnkit.datasets.karate()
    features = np.random.default_rng(0).normal(size=(34, 5)).astype(np.float32)
    return graph.replace(features=features, nodes=graph.nodes.drop("split"))


def compute_gradients(name, batch_size, group):
    """Return the gradients of every step of one epoch, summed over the ranks."""
    graph, streams = build_graph(), RandomStreams(1)
    recipe = replace(RECIPES[name], **OPTIONS, node_dropout=0, batch_size=batch_size)
    inputs = TrainingInputs(graph, graph.features, torch.device("cpu"), is_batched=True)
    train = Examples.from_rows(np.arange(0, 34, 3), np.arange(34) % 4)
    model = NodeModel(recipe, NodeDataset(inputs, ClassificationObjective(4), train), 0)
    module = MiniBatchModule(model, train, train, group)
    weights = [weight.requires_grad_() for weight in model.network.weights.values()]
    steps = [
        torch.autograd.grad(module.compute_loss(batch, streams), weights, materialize_grads=True)
        for batch in module.iterate_batches(50, streams)
    ]
    return group.all_reduce_tensor(torch.cat([each.flatten() for step in steps for each in step]))


# No option turns off node dropout, which differs among ranks as all dropout does.
@mock.patch.object(candidates, "SMOOTH", replace(candidates.SMOOTH, node_dropout=0))
def compute_results(group):
    graph = build_graph()
    model = gcnkit.NodeClassifier(effort="quick", epochs=3, batch_size=9, **OPTIONS).fit(graph)
    tables = model.predict(graph, together=True), model.predict(graph)
    return {
        "gradients": [compute_gradients(*case, group) for case in CASES],
        "together": tables[0].drop("id", "prediction").to_torch(),
        "alone": tables[1].drop("id", "prediction").to_torch(),
    }


def run_rank(directory):
    torch.distributed.init_process_group("gloo")
    group = ProcessGroup.get_default()
    torch.save(compute_results(group), f"{directory}/{group.rank}.pt")
    with pytest.raises(gcnkit.InputError, match="Rank 1 differs from rank 0 in `seed`"):
        gcnkit.NodeClassifier(seed=group.rank).fit(build_graph())

    def kill_second_rank(progress):
        if group.rank == 1 and progress.epoch == 2:
            os.kill(os.getpid(), 9)

    gcnkit.NodeClassifier(recipe="paper").fit(build_graph(), progress=kill_second_rank)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Each rank's results, exit status and error output."""
    directory = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    shared |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, directory],
            env=os.environ | shared | {"RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [process.communicate(timeout=120)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert (directory / "1.pt").exists(), errors
    return [
        (torch.load(directory / f"{rank}.pt"), process.returncode, errors[rank])
        for rank, process in enumerate(processes)
    ]


def test_two_ranks_match_single_process(ranks):
    (first, *_), (second, *_), alone = *ranks, compute_results(SINGLE_PROCESS)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first["gradients"], alone["gradients"], rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(first["together"], first["alone"])
    torch.testing.assert_close(first["together"], alone["together"], rtol=0, atol=0.02)


def test_killed_rank_raises_training_error_on_other_rank(ranks):
    (_, status, error), (_, killed_status, _) = ranks
    assert (status, killed_status) == (1, -9)
    assert "TrainingError: Rank 0 of 2 lost contact with another rank" in error


if __name__ == "__main__":
    run_rank(sys.argv[1])
