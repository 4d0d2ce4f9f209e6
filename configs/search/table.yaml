# A search space for the default table model.
model.optimizer.lr: {low: 1.0e-3, high: 2.0e-2, log: true}
model.optimizer.weight_decay: {low: 0.02, high: 1.0, log: true}
model.network.hidden: [[64, 64], [96, 96, 96], [192, 192, 192]]
model.network.frequency_scale: {low: 0.03, high: 1.5, log: true}
model.network.dropout: {low: 0.0, high: 0.2}
