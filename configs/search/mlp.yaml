# A search space. Each key is a flag of fit, with a list of choices or a range.
model.optimizer.lr: {low: 1.0e-3, high: 1.0, log: true}
model.optimizer.weight_decay: {low: 1.0e-6, high: 1.0e-2, log: true}
model.network.hidden: [[16], [64], [64, 32], [128, 64]]
model.network.activation: [relu, tanh, silu]
model.network.dropout: {low: 0.0, high: 0.5}
