"""Users' graph files as tensors.

Every reader returns a `graphs.GraphData`: all graphs of the source merged under the flat keys, with labels, ids, split
masks and an `encoding`. Store the encoding with the model, and pass it to the same reader at prediction: it then
overrides the reader's other choices, and the labels may be absent.

    datasets.read_dataset(name, root, options=None, *, label=None, kind=None, encoding=None)
    npz.read_npz(path, *, ends=None, label=None, kind=None, encoding=None)
    records.read_examples(paths, schema=None, *, like=None, label=None, kind=None, root=None, encoding=None)
    tables.read_tables(nodes, edges, graphs=None, *, columns=None, label=None, kind=None, undirected=False,
                       scale=True, encoding=None)

`kind` is "multiclass", "multilabel" or "regression"; None infers it. `label` says where the labels are:

    read_dataset   the node set that holds `y`, or "context"; needed only if that is ambiguous
    read_npz       a key, by default `y`, in the file or in a labels.npz beside it
    read_examples  a feature: "context/label", "nodes/paper/label", "nodes/_readout/label", or just "label"
    read_tables    a column, or a list of columns; "paper/topic" if several tables have it

`read_npz` also takes a folder of .npy files, which it maps into memory. Its `ends` are {"cites": ["paper", "paper"]}.
`read_examples` takes a path, glob or "name@N", a list of those, or {"train": ..., "val": ..., "test": ...}. With
`root`, a node set, each example is a subgraph around that set's first node, and has that node's label.
`read_tables` takes, for nodes and for edges, a path or {set name: path or {"path": ..., column choices}}. `columns`
holds the choices for all tables: id, source, target, graph, split (column names), features, categorical, ignore (lists
of names) and decimal ("." or ","). An edge table between several node sets also needs source_set and target_set.

Datasets and tables give each node set one float32 feature "x", and an edge set at most one, "edge_attr". Records and
flat-keyed .npz files keep their own features, as a converted model needs them; `features.joined_features` turns any
`GraphData` into the first form, for a new model.

    graphs.select_graphs(data, rows) -> GraphData     a batch of whole graphs, with their labels, ids and masks
    graphs.merge_graphs(parts) -> GraphData
    graphs.root_rows(data) -> Tensor [graphs]         where `data.root` is set: each graph's root in that node set
    graphs.as_arguments(data) -> dict                 x, edge_index, batch and any edge_attr of a homogeneous graph

    sampler = sampling.NeighborSampler(data, fan_out, seed=0, receiver_tag="target", disjoint=False)
    sampler.sample(piece, seeds, epoch=0) -> GraphData

`fan_out` is [10, 5] or {"cites": [10, 5], "writes": [3, 0]}, and -1 takes every edge. A sample is one graph whose
first rows in `piece` are the distinct `seeds`; with `disjoint`, it is one graph per seed, whose `root` is `piece`. It
holds no labels: index the source's with `seeds`. It depends only on `seed`, `epoch` and the seeds. Given a PyG `Data`
or `HeteroData`, the same class is a `node_sampler` for PyG's `NodeLoader`.

`models.layerwise.predict_layerwise(model, graph, batch_size=...)` is `predict` for graphs too large to take at once.
"""
