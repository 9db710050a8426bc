"""The ops of the skipped cases that stand for parts of a program which capture cannot see into."""

COMPILE_OP = "torch.compile"
SCRIPT_OP = "torch.jit.script"
LOADER_OP = "torch.utils.data.DataLoader"
CHILD_OP = "torch.multiprocessing"
BACKWARD_OP = "torch.autograd.backward"
