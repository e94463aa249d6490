"""PointNet's last layer and its global max pool, as they are usually written and fused.

The clouds are given as in PyTorch Geometric: `batch[i]` is the cloud of point i.
"""

import torch
from torch import Tensor, nn

import ordinal_ext as ox

CLOUDS = 6


def usual(linear: nn.Linear, points: Tensor, batch: Tensor) -> Tensor:
    features = linear(points).relu()  # 1,024 for every point
    index, pooled = batch[:, None].expand_as(features), features.new_zeros(CLOUDS, 1024)
    return pooled.scatter_reduce(0, index, features, "amax", include_self=False)


def fused(layer: ox.nn.BagMaxConv, points: Tensor, batch: Tensor) -> Tensor:
    return layer(points, batch=batch, num_bags=CLOUDS)


def main() -> None:
    torch.manual_seed(0)
    linear = nn.Linear(128, 1024)
    layer = ox.nn.BagMaxConv.from_linear(linear, activation="relu", share=True)
    points, batch = torch.randn(900, 128, requires_grad=True), torch.randint(CLOUDS, (900,))

    pooled = usual(linear, points, batch), fused(layer, points, batch)
    torch.testing.assert_close(*pooled)
    inputs = points, linear.weight, linear.bias
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in pooled))
    print("The clouds' features and their gradients agree.")


if __name__ == "__main__":
    main()
