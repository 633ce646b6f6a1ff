"""Draw docs/speed.png from its table in docs/performance.md.

python benchmarks/plot.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

page = (DOCS / "performance.md").read_text("utf-8").partition("## Beside torchvision")[2]
table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
rows = [[cell.strip(" ×") for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]
figure = Figure((8, 3.4), 110, layout="constrained")
axes = figure.subplots()
bars = axes.barh(
    [row[0] for row in rows], [float(row[3]) - 1 for row in rows], 0.6, 1, color="#7fb2e0"
)
axes.bar_label(bars, [f"{row[3]}×" for row in rows], padding=4)
axes.set(xscale="log", xlim=(1, 600), xlabel="speed-up over torchvision on two CPU cores")
axes.set_xticks([1, 2, 5, 10, 20, 50, 100, 200], [f"{n}×" for n in (1, 2, 5, 10, 20, 50, 100, 200)])
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.png")
