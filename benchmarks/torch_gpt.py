"""The PyTorch peer: the same networks, as fast as PyTorch runs them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nanogpt import GPTConfig

Call = Callable[[], object]
Cache = tuple[Tensor, Tensor]  # keys and values; the compiler does worse with views of one tensor


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        """The compiler fuses a matrix-vector product with its neighbours only if it has no bias."""
        if self.bias is None or x.numel() > self.in_features or not is_compiled_for_gpu(x):
            return super().forward(x)
        return F.linear(x, self.weight) + self.bias


def is_compiled_for_gpu(x: Tensor) -> bool:
    return x.is_cuda and torch.compiler.is_compiling()


class Block(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        width, self.heads, self.gpt2 = config.n_embd, config.n_head, config.arch == "gpt2"
        self.norm1, self.norm2 = norm_layer(config), norm_layer(config)
        self.qkv = Linear(width, 3 * width, self.gpt2)
        self.project = Linear(width, width, self.gpt2)
        self.hidden = Linear(width, config.mlp_size, self.gpt2)
        self.out = Linear(config.mlp_size, width, self.gpt2)

    def forward(self, x: Tensor, rope: Tensor, at: Tensor, cache: Cache | None) -> Tensor:
        batch, length, width = x.shape
        parts = self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, -1)
        q, k, v = (part.transpose(1, 2) for part in parts.unbind(2))
        if not self.gpt2:
            q, k = (F.rms_norm(rotate(t, rope), t.shape[-1:], eps=1e-8).to(v.dtype) for t in (q, k))
        if cache is not None:
            cache[0].index_copy_(2, at, k)
            cache[1].index_copy_(2, at, v)
        if cache is not None and length == 1:
            mask = torch.arange(cache[0].shape[2], device=x.device)[None] <= at[:, None]
            a = attend_once(q, cache, mask)
        else:
            a = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(a.transpose(1, 2).reshape(batch, length, width))
        u = self.hidden(self.norm2(x))
        return x + self.out(F.gelu(u, approximate="tanh") if self.gpt2 else F.relu(u).square())


def attend_once(q: Tensor, cache: Cache, mask: Tensor) -> Tensor:
    """Spelt out for the compiler on a GPU, where it fuses into fewer kernels than SDPA takes."""
    if not is_compiled_for_gpu(q):
        return F.scaled_dot_product_attention(q, cache[0], cache[1], mask)
    scores = (q * cache[0]).sum(-1) / q.shape[-1] ** 0.5
    weights = scores.masked_fill(~mask, -torch.inf).softmax(-1)
    return (weights[..., None] * cache[1]).sum(-2, keepdim=True)


def norm_layer(config: GPTConfig) -> nn.Module:
    if config.arch == "gpt2":
        return nn.LayerNorm(config.n_embd)
    return nn.RMSNorm(config.n_embd, 1e-8, elementwise_affine=False)


def rotate(x: Tensor, rope: Tensor) -> Tensor:
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = rope.unbind(-1)
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


class Model(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        rows = config.vocab_size + (-config.vocab_size % 64 if config.arch == "gpt2" else 0)
        self.tokens = nn.Embedding(rows, config.n_embd)  # padded, as nanoGPT does for speed
        self.places = None if config.rotary else nn.Embedding(config.block_size, config.n_embd)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.norm = norm_layer(config)
        rates = 1e4 ** (-torch.arange(0, config.head_size, 2) / config.head_size)
        angles = torch.arange(2 * config.block_size)[:, None] * rates
        self.register_buffer("rope", torch.stack([angles.cos(), angles.sin()], -1))
        for parameter in self.parameters():
            if parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, ids: Tensor, at: Tensor, caches: list[Cache] | None = None) -> Tensor:
        x = self.tokens(ids) if self.places is None else self.tokens(ids) + self.places(at)
        for i, block in enumerate(self.blocks):
            x = block(x, self.rope[at], at, caches[i] if caches else None)
        return F.linear(self.norm(x[:, -1] if caches else x), self.tokens.weight)


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def compiled_if(
    function: Callable[[], Tensor | None], wanted: bool, tuned: bool = False
) -> Callable[[], Tensor | None]:
    """Tuning also turns matrix-vector products into kernels that fuse with their neighbours."""
    torch.compiler.reset()
    options = {"coordinate_descent_tuning": tuned}
    return torch.compile(function, dynamic=False, options=options) if wanted else function


def as_one_graph(call: Call) -> Call:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return lambda alive=call: graph.replay()


def training_step(config: GPTConfig, batch: int, gpu: bool, compiled: bool) -> Call:
    """Forward, backward, clipping and fused AdamW; on a GPU under bf16 autocast."""
    device = "cuda" if gpu else "cpu"
    model = Model(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True, capturable=gpu and compiled)
    ids, targets = torch.randint(config.vocab_size, (2, batch, config.block_size), device=device)
    at = torch.arange(config.block_size, device=device)

    def forward() -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=gpu):
            return F.cross_entropy(model(ids, at).flatten(0, 1), targets.flatten())

    loss = compiled_if(forward, compiled)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return as_one_graph(step) if gpu and compiled else step


def generation(
    config: GPTConfig, streams: int, length: int, steps: int, gpu: bool, compiled: bool
) -> Call:
    """So many passes of `length` tokens, each ending in a sampled token; on a GPU in fp16."""
    device, dtype = ("cuda", torch.float16) if gpu else ("cpu", torch.float32)
    model = Model(config).to(device, dtype)
    shape = streams, config.n_head, length * steps, config.head_size
    zeros = partial(torch.zeros, shape, dtype=dtype, device=device)
    caches = [(zeros(), zeros()) for _ in range(config.n_layer)]
    ids = torch.zeros((streams, length), dtype=torch.long, device=device)
    at = torch.arange(length, device=device)

    @torch.no_grad()
    def one_pass() -> None:
        logits = model(ids, at, caches).float()
        # Gumbel noise draws from the softmax without computing it.
        ids[:, -1] = (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)
        at.copy_((at + length) % (length * steps))

    step = compiled_if(one_pass, compiled, tuned=gpu and streams * length == 1)
    step = as_one_graph(step) if gpu and compiled else step

    def generate() -> None:
        for _ in range(steps):
            step()
        wait()

    return generate


def product(m: int, n: int, k: int, gpu: bool) -> Call:
    """In true fp32: TF32 is off."""
    torch.set_float32_matmul_precision("highest")
    device = "cuda" if gpu else "cpu"
    a, b, out = (torch.randn(shape, device=device) for shape in ((m, k), (k, n), (m, n)))
    return lambda: torch.mm(a, b, out=out)
