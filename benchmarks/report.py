"""Turns measurements into Markdown tables and a chart."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from html import escape
from statistics import geometric_mean

PIPPIN = "pippin"
BASELINE = "onnxruntime"


@dataclass
class Startup:
    milliseconds: float  # Load plus first run.
    megabytes: float  # Peak growth after imports.


@dataclass
class Row:
    """One model at one number of threads. An engine that cannot run it is left out."""

    model: str
    gflop: float
    milliseconds: dict[str, float]  # By engine.
    psnr: dict[str, float] = field(default_factory=dict)  # If quantized, against the float model.

    def speedup(self, engine: str, over: str) -> float:
        return self.milliseconds[over] / self.milliseconds[engine]

    def fastest_peer(self) -> str:
        peers = [name for name in self.milliseconds if name != PIPPIN]
        return min(peers, key=lambda name: self.milliseconds[name])


def markdown(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def latency_table(rows: list[Row], engines: list[str], peak_gflops: float | None) -> str:
    ratios: dict[str, Callable[[Row], float]] = {
        f"Speed vs {BASELINE}": lambda row: row.speedup(PIPPIN, BASELINE)
    }
    if len(engines) > 2:
        ratios["vs fastest peer"] = lambda row: row.speedup(PIPPIN, row.fastest_peer())

    is_quantized = all(row.psnr for row in rows)
    extras = ["PSNR (dB)", f"{BASELINE}'s"] if is_quantized else ["Of FMA peak"]

    def extra_cells(row: Row) -> list[str]:
        if is_quantized:
            return [f"{row.psnr[engine]:.1f}" for engine in (PIPPIN, BASELINE)]
        gflops = 1000 * row.gflop / row.milliseconds[PIPPIN]
        return [f"{gflops / peak_gflops:.0%}" if peak_gflops else "–"]

    def cells(row: Row) -> list[str]:
        times = [f"{row.milliseconds[e]:.4g}" if e in row.milliseconds else "–" for e in engines]
        speeds = [f"{ratio(row):.2f}" for ratio in ratios.values()]
        return [row.model, *times, *speeds, *extra_cells(row)]

    means = [f"**{geometric_mean(map(ratio, rows)):.2f}**" for ratio in ratios.values()]
    header = ["Model", *(f"{engine} (ms)" for engine in engines), *ratios, *extras]
    last = ["Geometric mean", *[""] * len(engines), *means, *[""] * len(extras)]
    return markdown(header, [*map(cells, rows), last])


def startup_table(models: dict[str, dict[str, Startup]]) -> str:
    def pairs(engines: dict[str, Startup]) -> list[tuple[float, float]]:
        return list(zip(astuple(engines[PIPPIN]), astuple(engines[BASELINE])))

    def cells(model: str) -> list[str]:
        texts = [(f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}") for a, b in pairs(models[model])]
        return [model, *texts[0], *texts[1]]

    columns = zip(*map(pairs, models.values()))
    time, memory = (f"**{geometric_mean(a / b for a, b in column):.2f}**" for column in columns)
    header = ["Model", "Load + first run (ms)", BASELINE, "Ratio", "Peak MB", BASELINE, "Ratio"]
    return markdown(header, [*map(cells, models), ["Geometric mean", "", "", time, "", "", memory]])


def chart(rows: list[Row], engines: list[str], title: str) -> str:
    """An SVG bar chart of each engine's speed relative to the baseline."""
    colours = dict(zip(engines, ["#c8372d", "#5b6470", "#3f7fbf", "#d9a03c", "#5aa469"]))
    bar, left, top, width = 11, 170, 56, 460
    scale = width / max(
        row.speedup(engine, BASELINE) for row in rows for engine in row.milliseconds
    )
    pitch = bar * (len(engines) + 1)
    height = top + pitch * len(rows)

    parts = [f'<text x="10" y="20" font-size="14">{escape(title)}</text>']
    for index, engine in enumerate(engines):
        x = left + 100 * index
        parts.append(f'<rect x="{x}" y="32" width="10" height="10" fill="{colours[engine]}"/>')
        parts.append(f'<text x="{x + 14}" y="41">{engine}</text>')
    for position, row in enumerate(rows):
        y = top + pitch * position
        parts.append(f'<text x="10" y="{y + pitch // 2}">{escape(row.model)}</text>')
        for engine in row.milliseconds:
            speed, at = row.speedup(engine, BASELINE), y + bar * engines.index(engine)
            size = f'width="{speed * scale:.0f}" height="{bar - 1}"'
            parts.append(f'<rect x="{left}" y="{at}" {size} fill="{colours[engine]}"/>')
            label = f'x="{left + speed * scale + 4:.0f}" y="{at + bar - 2}" font-size="9"'
            parts.append(f"<text {label}>{speed:.2f}</text>")
    frame = f'width="{left + width + 40}" height="{height}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif"'
            ' font-size="12">',
            f'<rect {frame} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
