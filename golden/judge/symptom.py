"""What kind of change a finding is about. Reports group by it, and rules name it."""

from enum import Enum


class Symptom(str, Enum):
    words: str  # for a report

    NONE = "", ""
    VALUES = "values", "values changed"
    NONFINITE = "nonfinite", "NaN or inf changed"
    ROUNDING = "rounding", "other bits within rounding"
    ACCURACY = "accuracy", "less accurate than the trusted side"
    SHAPE = "shape", "shape changed"
    DTYPE = "dtype", "dtype changed"
    SIDE_EFFECT = "side-effect", "side effect changed"
    ALIASING = "aliasing", "shared memory changed"
    STRAY_WRITE = "stray-write", "it writes where it should not"
    DEVICE = "device", "output on another device"
    STRIDES = "strides", "strides changed"
    DISTRIBUTION = "distribution", "distribution changed"
    EXCEPTION = "exception", "exception changed"
    WORDING = "wording", "exception reworded"
    ERROR = "error", "it no longer runs"
    UNIMPLEMENTED = "unimplemented", "not implemented here"
    ANSWER = "answer", "another valid answer"
    SKIPPED = "skipped", "skipped"

    def __new__(cls, value: str, words: str = "") -> "Symptom":
        symptom = str.__new__(cls, value)
        symptom._value_, symptom.words = value, words
        return symptom

    def __str__(self) -> str:
        return self.value


CHANGES_OF_FORM = (Symptom.SHAPE, Symptom.DTYPE, Symptom.SIDE_EFFECT)
EFFECTS = (Symptom.ALIASING, Symptom.STRAY_WRITE, Symptom.DEVICE, Symptom.STRIDES)
