"""Charts, drawn by leather as plain SVG. The style sheet gives them their colours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final
from xml.etree.ElementTree import Element, SubElement, tostring

from leather import Axis, Columns, Dots, Line, Ordinal, Scale, Series
from markupsafe import Markup

from spangate.report.html.formatters import Measure, moment
from spangate.results.breakdowns import Histogram
from spangate.results.trends import Periods

_INK: Final = "currentColor"
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 300, 150, 44, 10, 16, 28


class _Exact(Scale):  # type: ignore[misc]
    """Keeps to its domain and to floats; leather's own scale widens one and writes 28 digits."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._reach = low, (high - low) or 1

    def project(self, value: float, range_min: float, range_max: float) -> float:
        return round(range_min + (value - self._low) / self._reach * (range_max - range_min), 1)


class _Bins(Ordinal):  # type: ignore[misc]
    def project(self, value: str, range_min: float, range_max: float) -> float:
        return self.project_interval(value, range_min, range_max)[0]

    def project_interval(self, value: str, range_min: float, range_max: float) -> list[float]:
        return [round(float(x), 1) for x in super().project_interval(value, range_min, range_max)]


def trend(
    measure: Measure, values: Sequence[float | None], periods: Periods | None, large: bool = False
) -> Markup:
    """A line above a floor of 0, broken where a period has no value."""
    known = [(x, y) for x, y in enumerate(values) if y is not None]
    if len(known) < 2 or periods is None:
        return Markup()
    width, height = (240, 32) if large else (84, 14)
    top = 1 if measure.name == "success_rate" else max(y for _, y in known)
    scales = _Exact(0, len(values) - 1), _Exact(0, top)
    label = f"{measure.title} from {measure.show(known[0][1])} to {measure.show(known[-1][1])}"
    svg = _canvas("trend" if any(values) else "trend flat", (-3, -3, width + 6, height + 6), label)
    SubElement(svg, "path", {"class": "floor", "d": f"M0 {height}H{width}"})
    svg.append(_shape(Line(_INK), list(enumerate(values)), width, height, scales))
    padded = [None, *values, None]
    if large:
        starts = periods.starts_ns
        tips = [f"{moment(starts[x])}: {measure.show(y)}" for x, y in known]
        svg.append(_tipped(_shape(Dots(_INK, 1.5), known, width, height, scales), tips))
    elif lone := [(x, y) for x, y in known if padded[x] is padded[x + 2] is None]:
        svg.append(_shape(Dots(_INK, 1), lone, width, height, scales))
    return _markup(svg)


def curves(at_k: Sequence[float], hat_k: Sequence[float]) -> Markup:
    ks = range(1, len(at_k) + 1)
    scales = _Exact(1, len(ks)), _Exact(0, 1)
    axes = _axis(ks[:: -(-len(ks) // 8)], "{}".format), _axis([0, 0.5, 1], "{:.0%}".format)
    svg = _plot("pass@k and pass^k by k", axes, scales)
    for name, values, style in (("pass@", at_k, "at"), ("pass^", hat_k, "hat")):
        points = list(zip(ks, values, strict=True))
        group = SubElement(svg, "g", {"class": style})
        group.append(_shape(Line(_INK), points, _WIDTH, _HEIGHT, scales))
        dots = _shape(Dots(_INK, 3 if len(ks) < 20 else 1), points, _WIDTH, _HEIGHT, scales)
        group.append(_tipped(dots, [f"{name}{k}: {value:.1%}" for k, value in points]))
    return _markup(svg)


def histogram(spread: Histogram, show: Callable[[float], str], label: str) -> Markup:
    counts = [*spread.counts, *[0] * (8 - len(spread.counts))]
    edges = [show(number * spread.width) for number in range(len(counts) + 1)]
    names, tips = list(map(str, range(len(counts)))), []
    for number, count in enumerate(counts):
        last = spread.open_ended and number == len(spread.counts) - 1
        reach = "and above" if last else f"to under {edges[number + 1]}"
        tips.append(f"{edges[number]} {reach}: {count:,} of {spread.known:,} runs")
    scales = _Bins(names), _Exact(0, max(counts))
    axes = (
        _axis(names[:: 5 if len(names) > 10 else 2], lambda name: edges[int(name)]),
        _axis([0, max(counts)], "{:,}".format),
    )
    svg = _plot(label, axes, scales)
    points = list(zip(names, counts, strict=True))
    svg.append(_tipped(_shape(Columns(_INK), points, _WIDTH, _HEIGHT, scales), tips))
    return _markup(svg)


def _canvas(kind: str, box: Sequence[int], label: str) -> Element:
    frame = " ".join(map(str, box))
    return Element("svg", {"class": kind, "viewBox": frame, "role": "img", "aria-label": label})


def _plot(label: str, axes: Sequence[Any], scales: Sequence[Any]) -> Element:
    box = (-_LEFT, -_TOP, _LEFT + _WIDTH + _RIGHT, _TOP + _HEIGHT + _BOTTOM)
    svg = _canvas("plot", box, label)
    for axis, scale, side in zip(axes, scales, ("bottom", "left"), strict=True):
        svg.append(axis.to_svg(_WIDTH, _HEIGHT, scale, side))
    return svg


def _axis(ticks: Sequence[Any], show: Callable[[Any], str]) -> Any:
    return Axis(list(ticks), lambda value, *_: show(value))


def _shape(shape: Any, points: Sequence[Any], width: int, height: int, scales: Any) -> Element:
    group: Element = shape.to_svg(width, height, *scales, Series(points), None)
    return group


def _tipped(group: Element, tips: Sequence[str]) -> Element:
    for mark, tip in zip(group, tips, strict=True):
        SubElement(mark, "title").text = tip
    return group


def _markup(svg: Element) -> Markup:
    return Markup(tostring(svg, encoding="unicode"))
