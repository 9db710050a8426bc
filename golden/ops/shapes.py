"""Sizes that must agree, though some of torch's kernels take them without a check."""

from golden.model.records import Call, Group, Ref, tensors_in
from golden.ops.lookup import spec_of
from golden.ops.spec import Sum


def sizes_agree(call: Call) -> bool:
    spec, shapes = spec_of(call), [tensor.shape for tensor in call.tensors]
    if spec.attends and len(call.args) > 2 and all(isinstance(value, Ref) for value in call.args[1:3]):
        key, value = (shapes[index] for each in call.args[1:3] for index in tensors_in(each))
        return key[:-1] == value[:-1]
    if spec.sums is Sum.CHANNEL and shapes:
        return all(shape == shapes[0][1:2] for shape in shapes[1:] if len(shape) == 1)
    if spec.writes == "*":  # a fused optimizer walks its lists side by side; its steps have no dimensions
        lists = [value for value in call.args if isinstance(value, Group) and value.items]
        lengths = {len(each.items) for each in lists}
        forms = {tuple(shapes[index] for index in tensors_in(each)) for each in lists}
        return len(lengths) <= 1 and len({form for form in forms if any(form)}) <= 1
    return True
