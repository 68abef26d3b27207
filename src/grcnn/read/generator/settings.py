"""Settings of the generators of training data."""

from typing import Literal

import msgspec

from grcnn.errors import UsageError


class GeneratorSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    draw: Literal["words", "handwriting", "strokes", "cheques"] | None = None  # None: that of the recognizer
    fonts: tuple[str, ...] = ()  # files or directories; empty: the system's and matplotlib's DejaVu
    word_lists: tuple[str, ...] = ()  # empty: the system's dictionary
    alphabet: str = ""  # empty: the words' characters in both cases, digits, common punctuation and space
    difficulty: float = 1.0  # 0 is clean print, 1 is street scenes
    backgrounds: tuple[str, ...] = ()  # photographs, or directories of them, used beside the procedural textures
    number_share: float = 0.1  # numbers, prices, dates, phone numbers, plates and web addresses
    random_share: float = 0.12  # strings that are in no list
    phrase_share: float = 0.06  # several words; unless it is 0, long lines are phrases too
    punctuation_share: float = 0.08  # of the words
    curved_share: float = 0.0  # strongly curved texts, beside those due to `difficulty`
    longest_text: int = 32

    document_share: float = 0.0  # lines of forms, receipts and prose, license plates and segment displays
    handwritten_share: float = 0.0  # of the document lines, in `handwriting_fonts`
    negative_share: float = 0.0  # crops that are not one upright line: no text, several lines, or rotated text
    sentences: tuple[str, ...] = ()  # text files with a sentence a line; empty: random words
    document_fonts: tuple[str, ...] = ()  # each entry is equally likely; empty: `fonts`
    monospaced_fonts: tuple[str, ...] = ()  # empty: `document_fonts` at a fixed pitch
    handwriting_fonts: tuple[str, ...] = ()  # empty: `document_fonts`
    segment_fonts: tuple[str, ...] = ()  # empty: no segment displays

    hands: tuple[str, ...] = ()  # data sets of single handwritten characters
    sketched_share: float = 0.4  # of the handwritten lines: from the built-in forms, not from `hands`
    printed_share: float = 0.12
    amount_share: float = 0.6  # of the numbers
    rubbish_share: float = 0.08  # blank and scribbled fields
    layouts: tuple[str, ...] = ()  # of cheques; empty: all
    cheque_ink: tuple[str, ...] = ()  # labelled crops of real amounts, to build cheques around

    def validate(self) -> None:
        for name in ("difficulty", *(name for name in self.__struct_fields__ if name.endswith("_share"))):
            if not 0 <= getattr(self, name) <= 1:
                raise UsageError(f"`{name}` must be in [0, 1], got {getattr(self, name)}")
        if self.number_share + self.random_share + self.phrase_share > 1 + 1e-9:
            raise UsageError("the sum of `number_share`, `random_share` and `phrase_share` must be at most 1")
        if not 1 <= self.longest_text <= 256:
            raise UsageError(f"`longest_text` must be in [1, 256], got {self.longest_text}")
