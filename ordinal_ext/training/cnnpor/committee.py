"""The calibrated recipe's layers. Several small networks, its members, run as one batched product.

Biases and gains are stored flat, since the engine decays only tensors of two or more dimensions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEMBERS = 5
WIDTH = 128
DROPOUT = 0.2
# Adam moves every parameter at one speed, and the gains and the link have further to go.
PACE = 3.0


class MemberLinear(nn.Module):
    """`[members, N, inputs]` to `[members, N, outputs]`."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        weight = torch.empty(members, inputs, outputs, dtype=torch.float32)
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))
        self.bias = nn.Parameter(weight.new_empty(members * outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.view(len(self.weight), 1, -1), x, self.weight)


class MemberMLP(nn.Module):
    """For each member: a gain for each input, two hidden layers, and a skip past them."""

    def __init__(self, members: int, inputs: int) -> None:
        super().__init__()
        self.members, self.features = members, members * (WIDTH + inputs)
        self.log_gain = nn.Parameter(torch.zeros(members * inputs, dtype=torch.float32))
        self.first = MemberLinear(members, inputs, WIDTH)
        self.second = MemberLinear(members, WIDTH, WIDTH)

    def forward(self, shared: Tensor, own: Tensor | None = None) -> Tensor:
        """Inputs `[N, d]` that all members share, and `[members, N, m]` of their own."""
        # Nearly linear within two deviations and logarithmic beyond, so that outliers stay tame.
        x = (3 * torch.asinh(shared.flatten(1) / 3)).expand(self.members, -1, -1)
        x = x if own is None else torch.cat([x, own], 2)
        x = x * (PACE * self.log_gain).exp().view(self.members, 1, -1)
        hidden = self._drop(self.second(self._drop(self.first(x).relu())).relu())
        return torch.cat([hidden.transpose(0, 1), x.transpose(0, 1)], 2).flatten(1)

    def _drop(self, x: Tensor) -> Tensor:
        """One mask serves all members: drawing it costs more than their products do."""
        return x * F.dropout(torch.ones_like(x[0]), DROPOUT) if self.training else x


class BlendedHead(nn.Module):
    """Each member has two opinions: a softmax, and a cumulative link on the hinge's score.

    The logits are a blend of the members' mean opinions. Its two weights, which are also the
    temperature, are fitted on rows that were held out. Weights of 0 give the grades' own shares.
    """

    log_prior: Tensor
    blend: Tensor

    def __init__(self, members: int, features: int, num_ranks: int) -> None:
        super().__init__()
        self.members = members
        self.linear = MemberLinear(members, features // members, num_ranks + 1)
        # For each member: the logs of the slope and of the cuts' spread, the first cut, and the
        # logs of the gaps to the others.
        self.link = nn.Parameter(torch.zeros(members * (num_ranks + 1), dtype=torch.float32))
        self.register_buffer("log_prior", torch.zeros(num_ranks, dtype=torch.float32))
        self.register_buffer("blend", torch.full([2], 0.5, dtype=torch.float32))

    @torch.no_grad()
    def start_from(self, totals: Tensor) -> None:
        """Make both opinions start at the grades' shares of these total weights."""
        prior = F.normalize(F.normalize(totals.double(), p=1, dim=0) + 1e-7, p=1, dim=0)
        cuts = prior.cumsum(0)[:-1].logit()
        link = torch.cat([cuts.new_zeros(2), cuts[:1], cuts.diff().log()])
        self.link.copy_(link.repeat(self.members) / PACE)
        self.log_prior.copy_(prior.log())

    def opinions(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[2, members, N, ranks]`, and scores `[members, N]`."""
        outputs = self.linear(features.unflatten(1, (self.members, -1)).transpose(0, 1)).float()
        scores = outputs[:, :, -1:]
        link = PACE * self.link.view(self.members, 1, -1)
        slope, spread, gaps = link[..., :1].exp(), link[..., 1:2].exp(), link[..., 3:].exp()
        below = spread * torch.cat([link[..., 2:3], gaps], 2).cumsum(2) - slope * scores
        # log(σ(b) − σ(a)) = log σ(b) + log σ(−a) + log(1 − exp(a − b)), which cancels nothing.
        log_below = -F.softplus(-below)
        linked = F.pad(log_below, (0, 1)) + F.pad(log_below - below, (1, 0))
        linked = linked + F.pad((1 + 1e-6 - (-spread * gaps).exp()).log(), (1, 1))
        return torch.stack([outputs[:, :, :-1] + self.log_prior, linked]), scores[:, :, 0]

    def mix(self, opinions: Tensor) -> Tensor:
        """`[2, N, ranks]` to logits `[N, ranks]`."""
        return self.log_prior + (self.blend[:, None, None] * (opinions - self.log_prior)).sum(0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        opinions, scores = self.opinions(features)
        return self.mix(opinions.mean(1)), scores.mean(0)
