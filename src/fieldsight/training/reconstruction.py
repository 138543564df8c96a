"""Training a small autoencoder on patch features."""

from itertools import pairwise

import torch
from torch import nn

from fieldsight.arrays import Floats

WIDTHS = (192, 48, 192)
STEPS, BATCH, LEARNING_RATE = 700, 512, 4e-3
NOISE = 0.5  # of the features' own spread; having to remove it keeps the network from copying its input


def train_autoencoder(points: Floats, seed: int) -> list[tuple[Floats, Floats]]:
    """Each layer's weights, (in, out), and biases. A ReLU lies between each two."""
    dimensions = points.shape[1]
    spread = dimensions**-0.5  # a typical patch has length 1
    patches = torch.from_numpy(points) / spread
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        layers = [nn.Linear(before, after) for before, after in pairwise((dimensions, *WIDTHS, dimensions))]
        network = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1]
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        noise = NOISE * torch.randn(8 * BATCH, dimensions)
        for step in range(STEPS):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 30, 1 - step / STEPS)
            batch = patches[torch.randint(len(patches), (BATCH,))]
            loss = nn.functional.mse_loss(network(batch + noise[torch.randint(len(noise), (BATCH,))]), batch)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    # ReLU layers scale with their input, so scaling the biases undoes the division above.
    return [(layer.weight.detach().numpy().T, spread * layer.bias.detach().numpy()) for layer in layers]
