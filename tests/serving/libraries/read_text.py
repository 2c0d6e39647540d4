"""rapidocr finds and reads the lines of a picture."""

import json

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

picture = Image.new("RGB", (480, 160), "white")
for row, line in enumerate(["Invoice 2048", "Total due: 315.60"]):
    ImageDraw.Draw(picture).text((20, 20 + 70 * row), line, "black", ImageFont.load_default(40))
result = RapidOCR(params={"Det.limit_side_len": 160})(np.asarray(picture))
assert "Invoice" in result.txts[0]
numbers = [*result.scores, *(result.boxes / 480).ravel().tolist()]
print(json.dumps({"words": result.txts, "numbers": numbers}))
