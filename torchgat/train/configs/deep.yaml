# Fifteen layers, for any graph whose labels depend on distant nodes. Give the data with flags or another config.
model:
  preset: standard
  conv: gat
  num_layers: 15
  num_heads: 1
  per_head_channels: 64
  activation: relu
  norm: batch
  residual: true
  dropout: 0.2
  learning_rate: 0.01
  # At this rate the weights jitter from step to step, and their running mean scores better than any of them.
  weight_averaging: 0.98
checkpoint:
  # So deep a model grows too sure of itself: its loss rises while its answers still improve.
  monitor: val_score
early_stopping:
  patience: 300
trainer:
  max_epochs: 2000
