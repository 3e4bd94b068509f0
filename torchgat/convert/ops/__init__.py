"""The ops route: a TensorFlow op graph becomes steps, op by op.

`entry` decides what is fed and fetched, `inline` flattens function calls and prunes, and `interpreter` runs the
table of `rules` over the remaining nodes on symbolic `values`.
"""
