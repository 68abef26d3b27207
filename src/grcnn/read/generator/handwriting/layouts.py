"""Families of cheque layouts. Positions are fractions of the page: the left end of each field, and its baseline."""
# ruff: noqa: E501

from typing import NamedTuple

from grcnn.read.generator.rng import Rng

type Position = tuple[float, float]
SIGNS = ("$", "$", "$", "€", "£", "R$", "Rs.", "EUR", "USD", "CHF")
FRAMES = ("box", "box", "line", "none")


class Layout(NamedTuple):
    aspect: float
    sign: str  # of the currency
    sign_position: str  # before the amount's field, inside it, or after it
    frame: str
    amount: Position
    date: Position
    reference: Position  # a handwritten number that is not the amount
    serial: Position
    payee: Position
    in_words: Position
    signature: Position
    bank: Position


# fmt: off
FAMILIES = {
    "personal": Layout(2.2, "$", "before", "box", (.76, .43), (.52, .24), (.12, .80), (.87, .10), (.15, .43), (.06, .59), (.58, .80), (.05, .08)),
    "british": Layout(2.1, "£", "inside", "box", (.71, .52), (.72, .22), (.10, .82), (.58, .09), (.10, .36), (.06, .54), (.66, .82), (.05, .08)),
    "chilean": Layout(2.3, "$", "before", "line", (.72, .17), (.62, .36), (.12, .80), (.42, .09), (.16, .50), (.14, .65), (.62, .84), (.04, .08)),
    "business": Layout(2.5, "USD", "after", "none", (.66, .55), (.40, .28), (.12, .82), (.84, .12), (.12, .50), (.08, .66), (.64, .84), (.04, .10)),
    "french": Layout(2.2, "€", "inside", "box", (.72, .36), (.74, .58), (.38, .70), (.06, .84), (.08, .48), (.08, .30), (.70, .83), (.05, .08)),
    "brazilian": Layout(2.3, "R$", "inside", "line", (.70, .15), (.60, .62), (.34, .15), (.05, .14), (.08, .48), (.14, .33), (.56, .82), (.05, .68)),
    "slip": Layout(1.9, "CHF", "before", "box", (.16, .72), (.14, .30), (.68, .30), (.72, .10), (.50, .50), (.52, .66), (.60, .86), (.05, .07)),
}
# fmt: on
SCATTERED = "scattered"
NAMES = (*FAMILIES, SCATTERED)


def sample_layout(rng: Rng, name: str) -> Layout:
    if name != SCATTERED:
        return FAMILIES[name]
    slots = [(x, y) for x in (0.12, 0.62) for y in (0.16, 0.33, 0.5, 0.67, 0.84)]
    positions = [(x + rng.symmetric_noise(0.1), y) for x, y in sorted(slots, key=lambda _: rng.random())[:8]]
    sign_position = rng.choice(("before", "before", "inside", "inside", "after"))
    return Layout(rng.uniform(1.8, 2.5), rng.choice(SIGNS), sign_position, rng.choice(FRAMES), *positions)
