# The flags that `search` varies: a range, or a list of choices.
model.optimizer.lr: {low: 0.001, high: 0.1, log: true}
model.network.hidden_sizes: [[16], [64], [16, 16], [64, 64]]
model.network.dropout: {low: 0.0, high: 0.3}
