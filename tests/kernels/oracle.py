"""Compute each kernel's equation, dense and in fp64, sharing no code with the kernels or their twins."""

import torch


def _standardize(x, eps=1e-5):
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, unbiased=False, keepdim=True) + eps).sqrt()


def _apply(layer, x):
    return x @ layer.weight + layer.bias


def layer_norm(x, norm):
    return _standardize(x) * norm.scale + norm.offset


def project(x, linear, out, gate=None, scale=1.0):
    result = _apply(linear, _standardize(x)) * scale * (_apply(gate, _standardize(x)).sigmoid() if gate else 1)
    return torch.nn.functional.pad(result, (0, 0, 0, out.shape[1] - x.shape[1]))


def project_heads(x, linear, dim):
    return _apply(linear, _standardize(x)).unflatten(2, (-1, dim))


def attention(query, key, value, bias, mask):
    logits = torch.einsum("rqhd,rkhd->rhqk", query, key) + (0 if bias is None else bias[..., : key.shape[1]])
    if mask is not None:
        logits = torch.where(mask[:, None, None], logits, -1e9)
    return torch.einsum("rhqk,rkhd->rqhd", logits.softmax(-1), value)


def feed_forward_(x, hidden, output, values, keep=1):
    activations = _apply(hidden, _standardize(x))
    return x + keep * _apply(output, activations.relu() if values is None else activations.sigmoid() * values)


def triangle_output_(z, contracted, gate, output, eps, keep=1):
    update = _apply(output, _standardize(contracted[:, : z.shape[1]], eps))
    return z + keep * _apply(gate, _standardize(z)).sigmoid() * update


def outer_product_(z, left, right, output, count, scale):
    return z + _apply(output, scale * torch.einsum("isc,jse->ijce", left, right).flatten(2)) / count[..., None]


def point_attention(query, key, value, query_points, key_points, point_weight, z, pair_bias):
    distances = (query_points[:, None] - key_points[None]).square().sum(-1)
    logits = torch.einsum("qhd,khd->qkh", query, key) - point_weight * distances + _apply(pair_bias, _standardize(z))
    weights = logits.softmax(1)
    return torch.cat(
        [torch.einsum("qkh,khd->qhd", weights, value), torch.einsum("qkh,qkc->qhc", weights, _standardize(z))], -1
    )


def exact(sample):
    wide = sample.mapped(lambda x: x.cpu().double() if x.is_floating_point() else x.cpu())
    return globals()[sample.kernel](*wide.args)
