"""Reads the texts of torch_npu's errors, which have no types of their own."""

import re

# An error from the task queue, or one that CANN itself calls internal. Either leaves the device unusable.
_INNER = re.compile(r"Inner[ _][Ee]rror|\bE[1-9A-Z]9999")
# Codes x100 and x300 are failed calls into CANN. Compact output keeps only "CANN error".
_FAILED_CALL = re.compile(r"ERR\d\d[13]00\b|(NPU|OPS) function error|(NPU|CANN) error|UCE ERROR|ECC ERROR|FORCE STOP")
# An aclnn op turned down its arguments before it launched anything. torch_npu 2.5.1 gives only CANN's own code.
_REFUSAL = re.compile(r"error code is 16100[12]\b|\bEZ1001\b")

_TIME = r"\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d[.\d]* ?"
_OCCASION = re.compile(rf"\[PID: ?\d+\] ?|\(PID:\d+, Device:-?\d+, RankID:-?\d+\) ?|{_TIME}")


def is_fault(message: str) -> bool:
    return bool(_INNER.search(message) or (_FAILED_CALL.search(message) and not _REFUSAL.search(message)))


def without_occasion(message: str) -> str:
    """The message without the time, process, device and rank that torch_npu and CANN put into it."""
    return _OCCASION.sub("", message)
