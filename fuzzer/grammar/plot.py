"""A histogram of each placeholder's values beside the distribution that was asked for."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.extras import require
from fuzzer.base.files import write_atomic
from fuzzer.grammar.shapes import Shape

_MOST_BINS = 40
_SUFFIXES = (".png", ".svg", ".pdf")


def check_plot(path: Path, setting: str) -> None:
    """Fail before the work is done. `setting` is what the user called the path."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"{setting} {path}: the name must end in {', '.join(_SUFFIXES)}")
    require("grammar", "matplotlib", setting)


def plot(shapes: Sequence[Shape], samples: Mapping[str, list[float]], path: Path) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    shapes = [shape for shape in shapes if samples.get(shape.name)]
    if not shapes:
        raise UsageError(f"{path}: no value of a >name< placeholder was drawn, so there is nothing to plot")
    figure = Figure(figsize=(7, 2.8 * len(shapes)), layout="constrained")
    for shape, axes in zip(shapes, figure.subplots(len(shapes), squeeze=False)[:, 0], strict=True):
        values, step = samples[shape.name], 2 * shape.half_step
        # Each bin holds the same number of possible values, or rounding would draw a comb.
        possible = round((max(values) - min(values)) / step) + 1
        per_bin = -(-possible // _MOST_BINS)
        edges = min(values) - shape.half_step + step * per_bin * np.arange(-(-possible // per_bin) + 1)
        expected = np.diff(shape.share_below(edges.tolist())) * len(values)
        axes.hist(values, edges.tolist(), color="#8fb8de", label="generated")
        axes.stairs(expected, edges, color="#b3261e", linewidth=1.5, baseline=None, label="expected")
        axes.set_title(f"{shape.name}: {shape.distribution}, KS distance {shape.distance(values):.4f}")
        axes.set_xlabel(shape.name)
        axes.set_ylabel("values")
        axes.margins(y=0.3)
        axes.legend(loc="upper right", ncols=2, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, image.getvalue())
