"""Write simulated scans of a receipt, an invoice and a cheque, with their fields files, for `grcnn ocr`.

Usage: python examples/write_documents.py DIRECTORY
"""

import shutil
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

RECEIPT = """\
        HARBOUR ROAD BAKERY
      14 Harbour Road, Leith
       Tel 0131 496 0417

14/03/2026 08:42        Till 2

2 Sourdough loaf          9.60
1 Flat white              3.45
3 Almond croissant        8.85

Subtotal                 21.90
Discount                  2.19
TOTAL                    19.71
Cash                     20.00
Change                    0.29

  Thank you, see you tomorrow"""

INVOICE_ROWS = [
    ("Description", "Quantity", "Price", "Amount"),
    ("Oak shelving, oiled", "12", "84.50", "1,014.00"),
    ("Steel brackets", "48", "3.25", "156.00"),
    ("Delivery and fitting", "1", "240.00", "240.00"),
]
INVOICE_COLUMNS = [
    "Payment is due within thirty days of the\ninvoice date. Please quote the invoice\n"
    "number with your transfer, so that we\ncan match it to your account.",
    "The goods remain our property until\nthey are paid for in full. Report any\n"
    "damage in transit within seven days,\nand we will replace the part.",
]


def load_font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(files("matplotlib") / f"mpl-data/fonts/ttf/{name}.ttf"), size)


def simulate_scan(image: Image.Image, degrees: float, shift: tuple[int, int] = (0, 0)) -> Image.Image:
    image = image.rotate(degrees, Image.Resampling.BICUBIC, translate=shift, fillcolor=255)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) * 0.85 + 25
    return Image.fromarray((pixels + np.random.default_rng(0).normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))


def draw_receipt() -> Image.Image:
    image = Image.new("L", (640, 680), 255)
    ImageDraw.Draw(image).multiline_text((45, 40), RECEIPT, 0, load_font("DejaVuSansMono", 30), spacing=9)
    return image


def draw_invoice() -> Image.Image:
    image = Image.new("L", (1654, 1500), 255)
    canvas, regular, bold = ImageDraw.Draw(image), load_font("DejaVuSans", 30), load_font("DejaVuSans-Bold", 30)
    canvas.text((130, 110), "Northfield Joinery", 0, load_font("DejaVuSerif-Bold", 56))
    details = [("Invoice number", "INV-20418"), ("Invoice date", "2026-03-02"), ("Due date", "2026-04-01")]
    for x, (label, value) in zip((130, 620, 1110), details, strict=True):
        canvas.text((x, 260), label, 0, bold)
        canvas.text((x, 305), value, 0, regular)
    canvas.text((130, 400), "Customer: Marlow Books Ltd", 0, regular)
    for index, (description, *numbers) in enumerate(INVOICE_ROWS):
        y, font = 520 + 64 * index, regular if index else bold
        canvas.text((130, y), description, 0, font)
        for x, number in zip((950, 1230, 1520), numbers, strict=True):
            canvas.text((x, y), number, 0, font, "ra")
        canvas.line((130, y + 50, 1520, y + 50), 110, 2)
    totals = [("Subtotal", "1,410.00"), ("VAT 20%", "282.00"), ("Amount due", "£1,692.00")]
    for index, (label, value) in enumerate(totals):
        font = bold if index == 2 else regular
        canvas.text((1000, 810 + 56 * index), label, 0, font)
        canvas.text((1520, 810 + 56 * index), value, 0, font, "ra")
    for x, text in zip((130, 860), INVOICE_COLUMNS, strict=True):
        canvas.multiline_text((x, 1130), text, 0, regular, spacing=14)
    return image


def draw_cheque(*, is_filled: bool) -> Image.Image:
    image = Image.new("L", (1500, 700), 255)
    canvas, font = ImageDraw.Draw(image), load_font("DejaVuSerif", 26)
    canvas.rectangle((50, 50, 1450, 650), outline=60, width=3)
    canvas.text((90, 80), "Granite Savings Bank", 0, load_font("DejaVuSerif-Bold", 44))
    canvas.text((90, 140), "27 Castle Street, Aberdeen", 0, font)
    for label, left, right, y in [("Date", 1020, 1400, 160), ("Pay", 90, 1000, 300), ("The sum of", 90, 1400, 410)]:
        canvas.text((left, y), label, 0, font, "ls")
        canvas.line((left + font.getlength(label) + 15, y + 6, right, y + 6), 60, 2)
    canvas.rectangle((1080, 235, 1400, 315), outline=0, width=3)
    canvas.line((1000, 540, 1400, 540), 60, 2)
    canvas.text((1070, 550), "Authorised signature", 0, font)
    canvas.text((90, 580), "000417  82-40-17  10936254", 0, load_font("DejaVuSansMono", 32))
    if is_filled:
        entries = {
            (1120, 152): "09/03/2026",
            (190, 292): "Northfield Joinery",
            (1130, 290): "1,692.00",
            (280, 402): "One thousand six hundred and ninety-two pounds",
        }
        for position, text in entries.items():
            canvas.text(position, text, 30, load_font("DejaVuSans-Oblique", 40), "ls")
    return image


def write_documents(directory: Path) -> None:
    shutil.copytree(Path(__file__).with_name("fields"), directory, dirs_exist_ok=True)
    simulate_scan(draw_receipt(), 2).save(directory / "receipt.jpg", quality=80)
    simulate_scan(draw_invoice(), -1).save(directory / "invoice.pdf", resolution=200)
    draw_cheque(is_filled=False).save(directory / "blank-cheque.png")
    simulate_scan(draw_cheque(is_filled=True), 2.5, (22, -12)).resize((1260, 588)).save(directory / "cheque.png")


if __name__ == "__main__":
    write_documents(Path(sys.argv[1]))
