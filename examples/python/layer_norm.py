"""Layer normalisation in Triton, forward and backward, behind autograd. It has four outputs."""

import torch
import triton
import triton.language as tl

SIZES = {"rows": 4096, "n": 1000}


@triton.jit
def normalise(y, scales, x, weight, bias, n, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < n
    values = tl.load(x + row * n + columns, mask=inside, other=0.0)
    centred = tl.where(inside, values - tl.sum(values, axis=0) / n, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, axis=0) / n + eps)
    tl.store(scales + row, scale)
    affine = centred * scale * tl.load(weight + columns, mask=inside) + tl.load(bias + columns, mask=inside)
    tl.store(y + row * n + columns, affine, mask=inside)


@triton.jit
def differentiate(dx, dweight, dbias, dy, x, weight, scales, n, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, scale = columns < n, tl.load(scales + row)
    values = tl.load(x + row * n + columns, mask=inside, other=0.0)
    unit = tl.where(inside, values - tl.sum(values, axis=0) / n, 0.0) * scale
    slope = tl.load(dy + row * n + columns, mask=inside, other=0.0)
    weighted = slope * tl.load(weight + columns, mask=inside, other=0.0)
    shift = (unit * tl.sum(unit * weighted, axis=0) + tl.sum(weighted, axis=0)) / n
    tl.store(dx + row * n + columns, (weighted - shift) * scale, mask=inside)
    tl.atomic_add(dweight + columns, slope * unit, mask=inside)
    tl.atomic_add(dbias + columns, slope, mask=inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias, eps):
        (rows, n), y = x.shape, torch.empty_like(x)
        scales = x.new_empty(rows)
        normalise[(rows,)](y, scales, x, weight, bias, n, eps, BLOCK=triton.next_power_of_2(n))
        context.save_for_backward(x, weight, scales)
        return y

    @staticmethod
    def backward(context, dy):
        x, weight, scales = context.saved_tensors
        (rows, n), dx = x.shape, torch.empty_like(x)
        dweight, dbias = torch.zeros_like(weight), torch.zeros_like(weight)
        differentiate[(rows,)](dx, dweight, dbias, dy, x, weight, scales, n, BLOCK=triton.next_power_of_2(n))
        return dx, dweight, dbias, None


def inputs(rows, n):
    learnt = [torch.randn(shape, requires_grad=True) for shape in ((rows, n), (n,), (n,))]
    return [*learnt, torch.randn(rows, n), 1e-5]


def reference(x, weight, bias, dy, eps):
    y = torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)
    y.backward(dy)
    return y, x.grad, weight.grad, bias.grad


def kernel(x, weight, bias, dy, eps):
    y = LayerNorm.apply(x, weight, bias, eps)
    y.backward(dy)
    return y, x.grad, weight.grad, bias.grad
