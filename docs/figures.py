"""Redraw the manual's pictures from the examples: python docs/figures.py."""

import io
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).resolve().parent

plt.switch_backend("Agg")
plt.show = lambda: None
pages = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
for name in sorted(set(re.findall(r"\(img/(\w+)\.png\)", pages))):
    runpy.run_path(str(DOCS.parent / "examples" / f"{name}.py"), run_name="__main__")
    plt.savefig(picture := io.BytesIO(), dpi=90)
    plt.close("all")
    # A palette makes the file several times smaller.
    small = Image.open(picture).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(DOCS / "img" / f"{name}.png", optimize=True)
