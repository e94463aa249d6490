"""The calibrated recipe's layers. The members of its ensemble run as one batched product.

Biases and gains are stored flat, since the engine decays only tensors of two or more dimensions.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEMBERS = 5
WIDTH = 128
DROPOUT = 0.2
# Adam moves every parameter at one speed, and the gains and the link have further to go.
LR_MULTIPLIER = 3.0
FREQUENCIES = 2
# A periodic embedding triples the first layer, which is most of the work on wider tables.
MAX_PERIODIC_COLUMNS = 32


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


class PeriodicEmbedding(nn.Module):
    """Sines of each column, of learnt frequency and phase.

    They let a network bend sharply along one column, as trees do.
    """

    def __init__(self, members: int, inputs: int) -> None:
        super().__init__()
        blank = torch.empty(members * FREQUENCIES * inputs, dtype=torch.float32)
        self.frequency = nn.Parameter(blank.clone().normal_(std=2 / LR_MULTIPLIER))
        self.phase = nn.Parameter(blank.uniform_(0, 2 * math.pi))

    def forward(self, x: Tensor, gain: Tensor) -> Tensor:
        """`[members, N, inputs]` to `[members, N, FREQUENCIES * inputs]`."""
        shape = len(gain), 1, FREQUENCIES, -1
        angles = x[:, :, None] * (LR_MULTIPLIER * self.frequency.view(shape)) + self.phase.view(
            shape
        )
        return (angles.sin() * (gain[:, :, None] / 2)).flatten(2)


class MemberMLP(nn.Module):
    """For each member: a gain for each input, two hidden layers, and a skip past them."""

    def __init__(self, members: int, inputs: int, *, periodic: bool = False) -> None:
        super().__init__()
        self.members, self.features = members, members * (WIDTH + inputs)
        self.log_gain = nn.Parameter(torch.zeros(members * inputs, dtype=torch.float32))
        self.waves = PeriodicEmbedding(members, inputs) if periodic else None  # Its name is stored.
        self.first = MemberLinear(members, inputs * (1 + FREQUENCIES * periodic), WIDTH)
        self.second = MemberLinear(members, WIDTH, WIDTH)

    def forward(self, shared: Tensor, own: Tensor | None = None) -> Tensor:
        """Inputs `[N, d]` that all members share, and `[members, N, m]` of their own."""
        # Nearly linear within two deviations and logarithmic beyond, so that outliers stay tame.
        x = (3 * torch.asinh(shared.flatten(1) / 3)).expand(self.members, -1, -1)
        x = x if own is None else torch.cat([x, own], 2)
        gain = (LR_MULTIPLIER * self.log_gain).exp().view(self.members, 1, -1)
        skip = x * gain
        x = skip if self.waves is None else torch.cat([skip, self.waves(x, gain)], 2)
        hidden = self._drop(self.second(self._drop(self.first(x).relu())).relu())
        return torch.cat([hidden.transpose(0, 1), skip.transpose(0, 1)], 2).flatten(1)

    def _drop(self, x: Tensor) -> Tensor:
        """One mask serves all members: drawing it costs more than their products do."""
        return x * F.dropout(torch.ones_like(x[0]), DROPOUT) if self.training else x


class BlendedHead(nn.Module):
    """Each member has several heads: a softmax, and a cumulative link on the hinge's score.

    Where its last `columns` features are a table's, a third is ordinal logistic regression on them.
    The logits are a blend of the heads' mean logits. Its weights, which are also the
    temperature, are fitted on rows that were held out. Weights of 0 give the grades' own shares.
    """

    log_prior: Tensor
    blend: Tensor

    def __init__(self, members: int, features: int, num_ranks: int, columns: int = 0) -> None:
        super().__init__()
        self.members, self.links, self.columns = members, 2 if columns else 1, columns
        self.regression = MemberLinear(members, columns, 1) if columns else None
        self.linear = MemberLinear(members, features // members, num_ranks + 1)
        # For each link of each member: the logs of the slope and of the cuts' spread, the first
        # cut, and the logs of the distances between the cuts.
        link = torch.zeros(self.links * members * (num_ranks + 1), dtype=torch.float32)
        self.link = nn.Parameter(link)
        self.register_buffer("log_prior", torch.zeros(num_ranks, dtype=torch.float32))
        self.register_buffer("blend", link.new_full([1 + self.links], 1 / (1 + self.links)))

    @torch.no_grad()
    def start_from(self, totals: Tensor) -> None:
        """Make all heads start at the grades' shares of these total weights."""
        prior = F.normalize(F.normalize(totals.double(), p=1, dim=0) + 1e-7, p=1, dim=0)
        cuts = prior.cumsum(0)[:-1].logit()
        link = torch.cat([cuts.new_zeros(2), cuts[:1], cuts.diff().log()])
        self.link.copy_(link.repeat(self.links * self.members) / LR_MULTIPLIER)
        self.log_prior.copy_(prior.log())

    def head_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[heads, members, N, ranks]`, and scores `[members, N]`."""
        features = features.unflatten(1, (self.members, -1)).transpose(0, 1)
        outputs = self.linear(features).float()
        scores = outputs[None, :, :, -1:]
        if self.regression is not None:
            scores = torch.stack(
                [scores[0], self.regression(features[..., -self.columns :]).float()]
            )
        link = LR_MULTIPLIER * self.link.view(self.links, self.members, 1, -1)
        slope, spread, widths = link[..., :1].exp(), link[..., 1:2].exp(), link[..., 3:].exp()
        below = spread * torch.cat([link[..., 2:3], widths], 3).cumsum(3) - slope * scores
        # log(σ(b) − σ(a)) = log σ(b) + log σ(−a) + log(1 − exp(a − b)), which cancels nothing.
        log_below = -F.softplus(-below)
        linked = F.pad(log_below, (0, 1)) + F.pad(log_below - below, (1, 0))
        linked = linked + F.pad((1 + 1e-6 - (-spread * widths).exp()).log(), (1, 1))
        return torch.cat([outputs[None, :, :, :-1] + self.log_prior, linked]), outputs[:, :, -1]

    def mix(self, logits: Tensor) -> Tensor:
        """`[heads, N, ranks]` to logits `[N, ranks]`."""
        return self.log_prior + (self.blend[:, None, None] * (logits - self.log_prior)).sum(0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scores = self.head_logits(features)
        return self.mix(logits.mean(1)), scores.mean(0)
