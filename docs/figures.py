"""Redraw the manual's pictures and rerun the lesson: python docs/figures.py."""

import io
import os
import re
import runpy
from base64 import b64decode, b64encode
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import nbformat
from nbclient import NotebookClient
from PIL import Image

DOCS = Path(__file__).resolve().parent
EXAMPLES = DOCS.parent / "examples"


def shrunk(png):
    """A palette makes the file several times smaller."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    small = io.BytesIO()
    image.quantize(128, Image.Quantize.FASTOCTREE).save(small, "PNG", optimize=True)
    return small.getvalue()


def redraw(name):
    """From the example of this name; or, for page_N, the page's Nth figure."""
    page, _, number = name.rpartition("_")
    if number.isdigit():
        text = (DOCS / f"{page}.md").read_text("utf-8")
        with TemporaryDirectory() as folder, chdir(folder):  # a page may save files
            exec("".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), {})
        plt.figure(int(number))
    else:
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.savefig(picture := io.BytesIO(), dpi=90)
    plt.close("all")
    (DOCS / "img" / f"{name}.png").write_bytes(shrunk(picture.getvalue()))


def rerun(notebook):
    os.environ.pop("MPLBACKEND", None)  # or the kernel would not draw inline
    lesson = nbformat.read(notebook, as_version=4)
    NotebookClient(lesson, record_timing=False, coalesce_streams=True).execute()
    lesson.metadata.language_info = {"name": "python"}
    for cell in lesson.cells:
        for output in cell.get("outputs", []):
            if png := output.get("data", {}).get("image/png"):
                output.data["image/png"] = b64encode(shrunk(b64decode(png))).decode()
    nbformat.write(lesson, notebook)


plt.switch_backend("Agg")
plt.show = lambda: None
pages = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
for name in sorted(set(re.findall(r"\(img/(\w+)\.png\)", pages))):
    redraw(name)
rerun(EXAMPLES / "lesson.ipynb")
