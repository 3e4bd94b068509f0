"""The runs of `test_two_processes_match_one`. As a script, it is one of the two processes."""

import signal
from unittest import mock

import numpy as np
import pytest
import torch

import torchgat
from tests.train.runs import command, one_graph, stars, write_table
from torchgat import nn
from torchgat.models.build import attach_description
from torchgat.models.description import Description, Input
from torchgat.train.module import TaskModule
from torchgat.train.run.stopping import Terminated

SHALLOW = "--model.num_layers 1 --model.dropout 0"
CASES = {
    # Steps of 5 split unevenly, and the last step's one graph leaves a process without any.
    "graphs": "--data.npz graphs.npz --data.batch_size 5 --model.class_weights balanced --model.dropout 0",
    "nodes": "--data.npz nodes.npz --model.init_from unused.safetensors",
    # One link is held out for validation, so a process is left without any.
    "links": "--data.npz nodes.npz --data.task links --data.batch_size 9 --data.val_fraction 0.02 --model.dropout 0",
    "sampled_links": "--data.npz nodes.npz --data.task links --data.fan_out [-1] --data.batch_size 9 " + SHALLOW,
    "edges": "--data.npz edges.npz --model.threshold f1 --checkpoint.monitor val_average_precision " + SHALLOW,
}


def write_inputs():
    np.savez("graphs.npz", **stars(count=27, level="graph"), **masks(27, 11, 12))
    np.savez("nodes.npz", **one_graph(count=27))
    graph = one_graph(count=27)
    labels = np.random.default_rng(0).integers(0, 2, graph["edge_index"].shape[1])
    np.savez("edges.npz", x=graph["x"], edge_index=graph["edge_index"], edge_label=labels)
    write_table("pairs.csv", [{"source": node, "target": 30 - node} for node in range(7)])

    key = "nodes/nodes/x"
    conv = nn.Convolve(nn.GATv2Conv(2, 1, 3, activation=None), receiver=key, sender=key, edge_set="edges")
    model = nn.GraphModel([nn.GraphUpdate({"unused": nn.Readout(key, nn.Dense(2, 2))})], conv)
    ends = {f"edges/edges/#{end}": Input("int64", ["edges"], below="nodes") for end in ("source", "target")}
    attach_description(model, Description({key: Input("float32", ["nodes", 2]), **ends}, takes_dict=True))
    torchgat.save(model, "unused.safetensors")


def masks(count, *ends):
    parts = np.split(np.arange(count), ends)
    return {f"{split}_index": rows for split, rows in zip(("train", "val", "test"), parts, strict=True)}


def run_all(folder, devices):
    results = {}
    for case, flags in CASES.items():
        gradients = []

        def record(task, optimizer, gradients=gradients):
            gradients.append({name: w.grad.clone() for name, w in task.named_parameters() if w.grad is not None})

        where = f"--trainer.devices {devices} --trainer.accelerator cpu --trainer.default_root_dir {folder}/{case}"
        with mock.patch.object(TaskModule, "on_before_optimizer_step", record):
            # The weights stay, as Adam would blow up the rounding noise in a gradient of zero.
            metrics = command(f"fit {flags} {where} --trainer.max_epochs 2 --model.learning_rate 0")
        if devices > 1:
            torch.distributed.barrier()
        metrics |= command(f"test --ckpt_path {folder}/{case}/version_0/best.ckpt {where}")
        pairs = "--data.pairs pairs.csv" if case.endswith("links") else ""
        command(f"predict --ckpt_path {folder}/{case}/version_0/best.ckpt {where} {pairs}")
        results[case] = {"gradients": gradients, "metrics": metrics}
    return results


def all_folds(folder, devices):
    where = f"--trainer.devices {devices} --trainer.accelerator cpu --trainer.default_root_dir {folder}/folds"
    flags = "--data.folds 3 --data.split_index all --trainer.max_epochs 1 --model.learning_rate 0"
    return command(f"fit {CASES['edges']} {flags} {where}")


def stop_and_resume():
    """Only the second process hears of the signal, in the second of four steps of the second epoch."""
    where = "--trainer.devices 2 --trainer.accelerator cpu --trainer.default_root_dir"
    fit = "fit --data.npz edges.npz --data.batch_size 12 --model.num_layers 1 --trainer.max_epochs 2"
    command(f"{fit} {where} whole")

    def stop(task, optimizer):
        if task.global_step == 5 and task.global_rank == 1:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(TaskModule, "on_before_optimizer_step", stop), pytest.raises(Terminated):
        command(f"{fit} {where} stopped")
    assert torch.load("stopped/version_0/last.ckpt")["unfinished_epoch"]["steps"] == 2
    command(f"fit --ckpt_path stopped/version_0/last.ckpt {where} stopped")


if __name__ == "__main__":
    together = run_all("together", devices=2)
    together["folds"] = all_folds("together", devices=2)
    stop_and_resume()
    if torch.distributed.get_rank() == 0:
        torch.save(together, "results.pt")
