import pytest
import torch
from torch import nn

from litmlp.errors import LitmlpError
from litmlp.networks.mlp import ACTIVATIONS, MLP


@pytest.mark.parametrize("name", ACTIVATIONS.values())
def test_every_torch_activation_works_by_name(name):
    arguments = {"threshold": 0.1, "value": 0.0} if name == "Threshold" else None
    network = MLP(3, 2, hidden=[4, 5], activation=name, activation_args=arguments)
    assert network(torch.randn(7, 3)).shape == (7, 2)
    assert type(network[1]) is type(network[3]) is getattr(nn, name)
    assert network[1] is not network[3]


def test_layers_come_in_the_usual_order():
    network = MLP(3, 1, hidden=[4], norm="batch", dropout=0.2, output_activation="tanh", bias=False)
    kinds = [nn.Linear, nn.BatchNorm1d, nn.ReLU, nn.Dropout, nn.Linear, nn.Tanh]
    assert [type(layer) for layer in network] == kinds
    assert network[0].bias is None


@pytest.mark.parametrize(
    ("init", "deviation"),
    [
        ("default", (3 * 400) ** -0.5),
        ("zeros", 0),
        ("normal", 1),
        ("xavier", (2 / 500) ** 0.5),
        ("kaiming", (2 / 400) ** 0.5),
        ("orthogonal", 400**-0.5),
    ],
)
def test_initial_weights_have_their_textbook_spread(init, deviation):
    torch.manual_seed(0)
    weights = MLP(400, 100, hidden=[], init=init)[0].weight
    assert weights.std().item() == pytest.approx(deviation, rel=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "sigmod"}, "Did you mean sigmoid"),
        ({"activation": "threshold"}, "activation_args"),
        ({"hidden": [4, 0]}, "at least 1"),
        ({"dropout": 1.0}, "below 1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(LitmlpError, match=message):
        MLP(2, 1, **settings)
