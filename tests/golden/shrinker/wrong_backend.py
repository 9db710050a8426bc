"""A backend that drops `neg` in any graph that has `abs`, and doubles the gradient of `exp`."""

import torch


def exp_with_wrong_gradient(x):
    y = x.exp()
    return 2 * y - y.detach()


@torch._dynamo.register_backend
def wrong(module, inputs):
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            has_abs = any(node.target == "abs" for node in part.graph.nodes)
            for node in part.graph.nodes:
                if node.target == "neg" and has_abs:
                    node.target = "clone"
                if node.target == "exp":
                    node.op, node.target = "call_function", exp_with_wrong_gradient
            part.recompile()
    return module.forward
