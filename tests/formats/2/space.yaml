lr: {low: 0.001, high: 0.1, log: true}
