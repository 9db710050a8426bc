"""The names of a call's results."""

from functools import lru_cache


class Label(str):
    """Names one result: `out.N`, `arg.N` or `grad.P.N`. It is text in a file, so a plain string finds it in a dict."""

    __slots__ = ()

    @staticmethod
    @lru_cache(maxsize=4096)
    def output(number: int) -> "Label":
        """The Nth tensor that the call returned."""
        return Label(f"out.{number}")

    @staticmethod
    @lru_cache(maxsize=4096)
    def argument(number: int) -> "Label":
        """`Call.tensors[number]` as the call left it."""
        return Label(f"arg.{number}")

    @staticmethod
    def gradient(backward_pass: int, number: int) -> "Label":
        """The gradient of `Call.tensors[number]` in one backward pass."""
        return Label(f"grad.{backward_pass}.{number}")

    @property
    def is_output(self) -> bool:
        return self.startswith("out.")

    @property
    def is_argument(self) -> bool:
        return self.startswith("arg.")

    @property
    def is_gradient(self) -> bool:
        return self.startswith("grad.")

    @property
    def number(self) -> int:
        """Which output or which tensor argument it is about."""
        return int(self.rpartition(".")[2])

    @property
    def backward_pass(self) -> int:
        return int(self.split(".")[1])


FIRST_OUTPUT = Label.output(0)
