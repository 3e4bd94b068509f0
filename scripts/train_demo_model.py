"""Trains the demo's model, checkpoints/karate-tfgnn, in real TensorFlow.

PyG and TensorFlow live in separate environments, so there are two steps:

    python scripts/train_demo_model.py graph karate.npz        # with torchgat
    python scripts/train_demo_model.py train karate.npz        # with tensorflow, tf-keras and tensorflow-gnn
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parents[1] / "checkpoints" / "karate-tfgnn"
EPOCHS = 10  # Few, so that the demo's fine-tuning has something left to learn.


def write_graph(path):
    from torch_geometric.datasets import KarateClub

    np.savez(path, **{key: value.numpy() for key, value in KarateClub()[0].items()})


def train(path):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf
    import tensorflow_gnn as tfgnn
    from tensorflow_gnn.models import gat_v2

    data = np.load(path)
    graph = tfgnn.homogeneous(*map(tf.constant, data["edge_index"]), node_features=tf.constant(data["x"]))
    tf.keras.utils.set_random_seed(0)
    inputs = tf.keras.layers.Input(type_spec=graph.spec.relax(num_nodes=True, num_edges=True))
    hidden = gat_v2.GATv2HomGraphUpdate(
        num_heads=4, per_head_channels=4, receiver_tag=tfgnn.TARGET, activation="elu", name="hidden"
    )(inputs)
    logits = gat_v2.GATv2HomGraphUpdate(
        num_heads=1, per_head_channels=4, receiver_tag=tfgnn.TARGET, activation="linear", name="logits"
    )(hidden)
    model = tf.keras.Model(inputs, tfgnn.keras.layers.Readout(node_set_name="nodes")(logits))

    optimizer, labelled = tf.keras.optimizers.Adam(0.01), data["train_mask"]
    for _ in range(EPOCHS):
        with tf.GradientTape() as tape:
            scores = tf.boolean_mask(model(graph, training=True), labelled)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(data["y"][labelled], scores))
        optimizer.minimize(loss, model.trainable_weights, tape)

    shutil.rmtree(FOLDER, ignore_errors=True)
    model.save(FOLDER / "saved_model", save_format="tf")
    output = model(graph).numpy()
    np.savez(FOLDER / "expected.npz", output=output)
    print(f"accuracy on the unlabelled members: {(output.argmax(1) == data['y'])[~labelled].mean():.3f}")


if __name__ == "__main__":
    {"graph": write_graph, "train": train}[sys.argv[1]](sys.argv[2])
