"""magika tells the kinds of files."""

import json
from pathlib import Path

from magika import Magika

table = "id,name,price\n" + "".join(f"{n},item {n},{n * 1.25}\n" for n in range(80))
contents = [Path(json.__file__).read_bytes(), table.encode()]
results = list(map(Magika().identify_bytes, contents))
words, scores = [str(x.output.label) for x in results], [x.score for x in results]
assert words == ["python", "csv"]
print(json.dumps({"words": words, "numbers": scores}))
