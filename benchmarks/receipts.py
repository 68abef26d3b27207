"""Write simulated scans of shop receipts, with the fields.json that `benchmarks/ocr.py fields` scores against.

Usage: python benchmarks/receipts.py DIRECTORY [--count 200] [--seed 0] [--fonts FILE...]
"""

import argparse
import datetime
import json
import random
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SHOPS = ["Riverside Hardware", "Golden Noodle House", "Total Office Supplies", "Corner Pharmacy", "Park Road Books"]
PRODUCTS = ["Flat white", "Copy paper A4", "Fried rice", "Cable ties", "Batteries AA", "Milk 1.5L", "Paint 2.50 kg"]
DATE_FORMATS = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y", "%Y-%m-%d", "%d %b %Y", "%b %d, %Y", "%d.%m.%Y"]
NET_LABELS = ["Subtotal", "Sub Total", "Total", "Total (excl. {tax})", "Total before {tax}", "Total sales excl {tax}"]
INTERMEDIATE_LABELS = ["Total", "Total amount", "Total incl. {tax}", "Total sales", "Subtotal", "Gross total"]
FINAL_LABELS = [
    *["Total"] * 6,
    *["Grand total", "Total amount", "Amount due", "Net total", "Total incl. {tax}", "Total payable", "Balance due"],
    *["Total sales (inclusive of {tax})", "Total {currency}", "To pay", "Nett", "Amount", "Total due", "Net amount"],
]
ROUNDED_LABELS = ["Total rounded", "Total after adj", "Rounded amount", "Rounding", ""]
FOOTERS = ["Total savings", "Total points", "Points balance", "You saved", "Total spend this year"]


def format_cents(cents):
    return f"{cents / 100:,.2f}"


def sample_totals(rng, cents, tax_percent):
    """Returns the (label, cents) rows from the subtotal to the total, and the tax."""
    rows, is_tax_included = [], rng.random() < 0.5
    if rng.random() < 0.25:
        discount = rng.choice([cents // 10, cents % 100, 0])
        rows += [(rng.choice(INTERMEDIATE_LABELS), cents), ("Discount", rng.choice([1, -1]) * discount)]
        cents -= discount
    tax = round(cents * tax_percent / (100 + tax_percent * is_tax_included))
    if not is_tax_included:
        service = cents // 10 * (rng.random() < 0.25)
        rows += [(rng.choice(NET_LABELS), cents), *[("Service charge", service)] * bool(service)]
        rows.append((rng.choice(["{tax}", "Total {tax}", f"{{tax}} @ {tax_percent}%"]), tax))
        cents += service + tax
    labels = FINAL_LABELS
    if rng.random() < 0.45:
        rounding = round(cents / 5) * 5 - cents
        rows += [(rng.choice(INTERMEDIATE_LABELS), cents), *[("Rounding adj", rounding)] * (rng.random() < 0.9)]
        cents, labels = cents + rounding, FINAL_LABELS + ROUNDED_LABELS
    return [*rows, (rng.choice(labels), cents)], tax


def sample_payment(rng, total):
    if rng.random() < 0.65:
        note = rng.choice([1, 100, 1000, 5000])
        cash = -(-total // note) * note
        return [(rng.choice(["Cash", "Tendered", "Total paid", "Amount paid"]), cash), ("Change", cash - total)]
    voucher = 500 * (total > 1500 and rng.random() < 0.2)
    return [*[("Voucher", voucher)] * bool(voucher), (rng.choice(["Visa", "Card"]), total - voucher)] * (
        rng.random() < 0.7
    )


def sample_receipt(rng):
    """Returns the rows, each a tuple of cells, and the fields."""
    names = {"tax": rng.choice(["GST", "VAT", "Tax"]), "currency": rng.choice(["$", "RM", "EUR", "£"])}
    prefix, suffix = rng.choice(["", "", names["currency"], names["currency"] + " "]), rng.choice(["", "", ":", " :"])
    day, date_format = datetime.date(2016, 1, 1) + datetime.timedelta(rng.randrange(4000)), rng.choice(DATE_FORMATS)
    date, tax_percent = day.strftime(date_format), rng.choice([0, 6, 6, 10, 20])
    date_row = (f"{rng.choice(['', 'Date: '])}{date} {rng.randrange(24):02}:{rng.randrange(60):02}",)
    items = [(rng.choice(PRODUCTS), rng.choice([1, 1, 2, 5]), int(rng.lognormvariate(6.3, 1))) for _ in range(5)]
    items = items[: rng.randint(1, 5)]
    totals, tax = sample_totals(rng, sum(count * price for _, count, price in items), tax_percent)
    total = totals[-1][1]
    amounts = totals + sample_payment(rng, total)
    if rng.random() < 0.15:
        index, net_label = rng.choice([len(totals), len(amounts)]), rng.choice(["Total excl. {tax}", "Net"])
        amounts[index:index] = [("{tax}", tax), (net_label, total - tax)]
    amounts += [("{tax} included in total", tax)] * (rng.random() < 0.25)
    amounts += [(rng.choice(FOOTERS), rng.randrange(20_000))] * (rng.random() < 0.15)

    rows = [(rng.choice(SHOPS),), (f"Tel 0{rng.randint(1, 9)}-{rng.randrange(1000, 9999)} {rng.randrange(9999):04}",)]
    rows += [("Item", "Qty", "Price", rng.choice(["Total", "Amount"]))] * (rng.random() < 0.7)
    rows += [(name, str(count), format_cents(price), format_cents(count * price)) for name, count, price in items]
    rows += [(rng.choice(["Total qty", "Total items"]), str(sum(item[1] for item in items)))] * (rng.random() < 0.4)
    rows += [(label.format(**names) + suffix * bool(label), prefix + format_cents(cents)) for label, cents in amounts]
    rows.insert(2 if rng.random() < 0.7 else len(rows), date_row)
    if rng.random() < 0.5:
        summary = format_cents(total - tax), format_cents(tax)
        rows += [(f"{names['tax']} summary", "Net", "Tax"), (f"S {tax_percent}%", *summary)]
        rows += [("Total", *summary)] * (rng.random() < 0.5)
    rows += [(f"Return by {(day + datetime.timedelta(30)).strftime(date_format)}",)] * (rng.random() < 0.1)
    return [*rows, ("Thank you",)], {"date": date, "total": f"{total / 100:.2f}"}


def draw_receipt(rng, rows, font_path):
    font, pitch, is_upper = ImageFont.truetype(font_path, 30), rng.randint(33, 46), rng.random() < 0.4
    width = round(font.getlength("0") * 52)
    image = Image.new("L", (width + 80, pitch * len(rows) + 120), 255)
    canvas, offset = ImageDraw.Draw(image), rng.choice([0, 0, 0, -7, 7])
    for index, row in enumerate(rows):
        label, *cells = (cell.upper() if is_upper else cell for cell in row)
        canvas.text((40, y := 60 + pitch * index), label, 0, font)
        for column, cell in enumerate(reversed(cells)):
            canvas.text((40 + width * (1 - 0.2 * column), y + offset), cell, 0, font, "ra")
        if cells and rng.random() < 0.04:  # a pen mark around the amount
            x = width + rng.randint(-15, 15)
            canvas.ellipse((x - 130, y - rng.randint(0, 25), x + 60, y + rng.randint(25, 55)), outline=60, width=2)
    return image.rotate(rng.gauss(0, 1), Image.Resampling.BICUBIC, fillcolor=255)


def degrade_scan(rng, image):
    """Faded thermal print with dead columns, at 80 to 200 dpi."""
    noise = np.random.default_rng(rng.getrandbits(32))
    ink = 1 - np.asarray(image, np.float32) / 255
    ink[:, noise.random(image.width) < rng.choice([0, 0.02, 0.06])] = 0
    ink *= 1 - rng.uniform(0, 0.8) * cv2.resize(noise.random((image.height // 6, image.width // 6)), image.size)
    scale = rng.uniform(0.4, 1)
    ink = cv2.GaussianBlur(ink, (0, 0), rng.uniform(0.5, 1.4))
    ink = cv2.resize(ink, None, fx=scale * rng.uniform(0.75, 1), fy=scale, interpolation=cv2.INTER_AREA)
    pixels = 245 - rng.uniform(110, 240) * ink + noise.normal(0, rng.uniform(1, 6), ink.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_receipts(directory, count, seed, fonts):
    directory.mkdir(parents=True, exist_ok=True)
    rng, labels = random.Random(seed), {}
    for name in (f"{index:04}.jpg" for index in range(count)):
        rows, labels[name] = sample_receipt(rng)
        degrade_scan(rng, draw_receipt(rng, rows, rng.choice(fonts))).save(
            directory / name, quality=rng.randint(40, 90)
        )
    (directory / "fields.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    names = "DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSans", "STIXGeneral"
    default_fonts = [str(files("matplotlib") / f"mpl-data/fonts/ttf/{name}.ttf") for name in names]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fonts", nargs="+", default=default_fonts)
    write_receipts(**vars(parser.parse_args()))
