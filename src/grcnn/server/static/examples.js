// Example inputs, drawn in the browser.

// Each entry is text, x, y and font; an x past the middle is right-aligned.
const INVOICE = [
  ["Harbour Lane Books", 70, 110, "bold 44px"],
  ["14 Mill Street, Whitby", 70, 155],
  ["Invoice number: 20418", 70, 250],
  ["Date: 12/03/2026", 70, 292],
  ["Description", 70, 390, "bold 26px"], ["Price", 930, 390, "bold 26px"],
  ["A Field Guide to Mosses", 70, 450], ["24.50", 930, 450],
  ["Pocket atlas, second edition", 70, 495], ["12.95", 930, 495],
  ["Postage and packing", 70, 540], ["4.80", 930, 540],
  ["Total", 70, 615, "bold 28px"], ["42.25", 930, 615, "bold 28px"],
  ["Payment is due within 30 days. Thank you for your order.", 70, 720, "24px"],
];

// Each entry is a color and an SVG path, on a canvas of 320 by 320.
const SHIP = [
  ["#a9cdea", "M0 0H320V200H0Z"],
  ["#dcebf5", "M0 200V170Q60 150 130 172T320 165V200Z"],
  ["#2f6690", "M0 195H320V320H0Z"],
  ["#24506f", "M50 226H266L250 250H66Z"],
  ["#c8442f", "M140 92H168L172 128H136Z"],
  ["#f7f7f2", "M104 124H208L216 150H96ZM68 148H238L250 182H60Z"],
  ["#33414f", "M112 132H200V139H112ZM78 159H230V167H78ZM226 100H229V148H226Z"],
  ["#1d2733", "M30 182H236L298 168L268 228H48Z"],
  ["#e9f2f7", "M14 230Q90 220 160 228T296 224Q240 238 160 234T14 230Z"],
];

async function drawFile(name, width, height, draw) {
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  context.fillStyle = "#fffefa";
  context.fillRect(0, 0, width, height);
  context.fillStyle = "#1b1b1b";
  draw(context);
  return new File([await canvas.convertToBlob()], name);
}

export function drawExampleInvoice() {
  return drawFile("invoice.png", 1000, 800, (context) => {
    for (const y of [408, 568]) context.fillRect(70, y, 860, 1);
    for (const [text, x, y, font = "26px"] of INVOICE) {
      context.font = `${font} sans-serif`;
      context.textAlign = x > 500 ? "right" : "left";
      context.fillText(text, x, y);
    }
  });
}

/** Return an amount for a recognizer, a digit for `mnist`, and a ship for any other model. */
export function drawExampleImage({ name, task }) {
  const drawText = (fileName, text, width) =>
    drawFile(fileName, width, 128, (context) => {
      Object.assign(context, { font: "96px sans-serif", textAlign: "center" });
      context.fillText(text, width / 2, 98);
    });
  if (task === "read") return drawText("amount.png", "42.25", 320);
  if (name === "mnist") return drawText("digit.png", "3", 128);
  return drawFile("ship.png", 320, 320, (context) => {
    for (const [color, path] of SHIP) {
      context.fillStyle = color;
      context.fill(new Path2D(path));
    }
  });
}

// The number 427.
export const EXAMPLE_STROKES = [
  [[72, 62], [60, 92], [46, 120], [40, 134], [70, 133], [104, 130]],
  [[86, 88], [85, 130], [83, 176]],
  [[124, 86], [134, 68], [152, 61], [170, 68], [177, 88], [168, 114], [146, 146], [124, 174], [152, 173], [184, 174]],
  [[206, 65], [236, 64], [268, 62], [254, 98], [240, 136], [228, 177]],
];
