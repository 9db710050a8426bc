"""The ops of the cases that stand for whole parts of a program. All but a compiled graph's are skipped."""

COMPILE_OP = "torch.compile"
SCRIPT_OP = "torch.jit.script"
LOADER_OP = "torch.utils.data.DataLoader"
CHILD_OP = "torch.multiprocessing"
BACKWARD_OP = "torch.autograd.backward"
THREAD_SCOPE = "thread:"  # begins the place of an op that ran outside the main thread, and in no module
AUTOGRAD_PLACE = "autograd"  # in the ids of the sums that autograd makes out of sight, which capture makes again
