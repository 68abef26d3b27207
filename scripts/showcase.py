"""Draws the README's picture from the shipped models' answers: python scripts/showcase.py PHOTO FONTS OUT.png

PHOTO is scikit-image's `chelsea.png`, and FONTS a folder from scripts/fonts.sh. The generators' first seeds are
taken as they come, right or wrong.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torchvision.utils import make_grid

import grcnn
from grcnn import analysis
from grcnn.read.generator import GeneratorSettings, WordGenerator
from grcnn.read.generator.handwriting.generator import HandwritingGenerator

PEN = [
    [(0, 2), (3, 0), (6, 2), (0, 10), (7, 10)],
    [(9, 0), (16, 0), (12, 10)],
    [(22, 0), (18, 7), (25, 7)],
    [(23, 3), (23, 10)],
]


def show(axes, image, result):
    axes.imshow(image, cmap="gray")
    caption(axes, result)


def caption(axes, result):
    prediction = getattr(result, "text", None) or result.label
    verdict = "rejected" if result.rejected else f"{result.confidence:.0%}"
    axes.set_title(f"{prediction}  ({verdict})", size=10, parse_math=False)
    axes.set_axis_off()
    for character in getattr(result, "characters", ()):
        axes.axvspan(character.left, character.right, 0, 0.05, facecolor="tab:orange", edgecolor="white")


photo, fonts, out = sys.argv[1:]
figure = Figure((13, 4.4), layout="constrained")
panels = figure.subfigures(1, 4, width_ratios=(1, 1.7, 1.1, 0.9))
titles = ("cifar10, and its first gates", "words, on generated signs", "amounts, on generated ink", "pen-digits")
for panel, title in zip(panels, titles, strict=True):
    panel.suptitle(title, weight="bold", size=11)

classifier, image = grcnn.load("cifar10"), Image.open(photo)
above, beneath = panels[0].subplots(2)
show(above, image, classifier(image)[0])
preprocessing = classifier.config.preprocessing
inputs = torch.from_numpy(preprocessing.normalize(preprocessing.prepare_image(image)[None]))
gates = analysis.gate_outputs(classifier.network, inputs)["layers.0"][0, 0]
liveliest = gates[gates.std((1, 2)).argsort(descending=True)[:6], None]
beneath.imshow(make_grid(liveliest, 3, padding=1, pad_value=np.nan)[0], cmap="magma")
beneath.set_axis_off()

signs = WordGenerator(GeneratorSettings(fonts=(fonts,), word_lists=(f"{fonts}/words.txt",), difficulty=0.7))
ink = HandwritingGenerator(GeneratorSettings(amount_share=1, rubbish_share=0, printed_share=0, difficulty=0.7))
for panel, name, generator, columns in ((panels[1], "words", signs, 2), (panels[2], "amounts", ink, 1)):
    recognizer = grcnn.load(name)
    for seed, axes in enumerate(panel.subplots(4, columns).flat):
        image, label = generator.picture(seed)
        show(axes, image, result := recognizer(image)[0])
        print(f"{label!r} was read as {result.text!r}")

axes = panels[3].subplots()
for stroke in PEN:
    axes.plot(*np.transpose(stroke), "o-", linewidth=2, markersize=4)
axes.set(aspect=1, ylim=(12, -1))
caption(axes, grcnn.load("pen-digits")(PEN)[0])
figure.savefig(out, dpi=100)
Image.open(out).convert("RGB").save(out, optimize=True)
