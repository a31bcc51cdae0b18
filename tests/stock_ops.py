"""Values and gradients of mmcv's ops. As a program, with the compiled ones: stock_ops.py IN OUT"""

import sys

import torch
from mmcv import ops


def run_op(name, arguments, options):
    """The op's outputs, then the gradients of the arguments that ask for one."""
    outputs = getattr(ops, name)(*arguments, **options)
    leaves = [value for value in arguments if getattr(value, "requires_grad", False)]
    if not leaves:
        return list(outputs)
    upstream = torch.arange(outputs.numel(), dtype=torch.float64).sin().view(outputs.shape)
    return [outputs.detach(), *torch.autograd.grad(outputs, leaves, upstream.to(outputs))]


if __name__ == "__main__":
    cases = torch.load(sys.argv[1], weights_only=True)
    torch.save({title: run_op(*case) for title, case in cases.items()}, sys.argv[2])
