"""Run the tutorial's code, and keep the pictures that it saves: python docs/pictures/remake.py"""

import contextlib
import re
import tempfile
from pathlib import Path

from PIL import Image

HERE = Path(__file__).resolve().parent

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (HERE.parent / "tutorial.md").read_text(), re.DOTALL)), {})
    for path in Path(folder).glob("*.png"):
        # With a palette, a picture takes a fraction of the space.
        Image.open(path).convert("RGB").quantize(128).save(HERE / path.name, optimize=True)
