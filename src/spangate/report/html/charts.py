"""Draws charts as plain SVG, with leather. They get their colours from the style sheet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, log10
from typing import Any, Final
from xml.etree.ElementTree import Element, SubElement, tostring

from leather import Axis, Columns, Dots, Line, Ordinal, Scale, Series
from markupsafe import Markup

from spangate.report.html.formatters import format_metric, format_score, format_time
from spangate.results.breakdowns import Histogram
from spangate.results.metrics import Metric
from spangate.results.trends import Periods
from spangate.text import pluralize

_COLOR: Final = "currentColor"
_PLOT_SIZE: Final = (300, 150)
_PLOT_VIEW_BOX: Final = (-44, -10, 360, 188)  # the plot, and margins for the labels of its axes
_TILE_TREND_SIZE: Final = (200, 40)
_CELL_TREND_SIZE: Final = (84, 14)
_MIN_BINS: Final = 8
_TREND_WITH_AXES: Final = Markup(
    '<div class="axes"><p class="y"><span>{}</span> <span>{}</span></p>{}'
    '<p class="x"><span>{}</span> <span>{}</span></p></div>'
)


def draw_trend(
    metric: Metric, values: Sequence[float | None], periods: Periods | None, large: bool = False
) -> Markup:
    """Return a metric's sparkline."""
    # A rate that should be high is drawn against 100%. Others would lie flat on the floor.
    is_out_of_100 = metric.unit == "rate" and metric.higher_is_better
    top = 1 if is_out_of_100 else None
    return _draw_sparkline(
        metric.title, values, periods, partial(format_metric, metric=metric), top, large
    )


def draw_score_trend(
    name: str, values: Sequence[float | None], periods: Periods | None, large: bool = False
) -> Markup:
    """Return the sparkline of a score's mean."""
    return _draw_sparkline(name, values, periods, format_score, None, large)


def _draw_sparkline(
    title: str,
    values: Sequence[float | None],
    periods: Periods | None,
    format_value: Callable[[float], str],
    top: float | None,
    large: bool,
) -> Markup:
    """Draw the values against a line at 0, with a gap for each period that has none."""
    known = [(x, y) for x, y in enumerate(values) if y is not None]
    if len(known) < 2 or periods is None:
        return Markup()
    size = width, height = _TILE_TREND_SIZE if large else _CELL_TREND_SIZE
    heights = [0, *(y for _, y in known)]
    scales = _LinearScale(0, len(values) - 1), _LinearScale(min(heights), top or max(heights))
    first, last = (format_value(y) for _, y in (known[0], known[-1]))
    svg = _create_svg(
        "trend" if any(values) else "trend flat",
        (-3, -3, width + 6, height + 6),
        f"{title} from {first} to {last}",
    )
    SubElement(
        svg, "path", {"class": "floor", "d": f"M0 {scales[1].project(0, height, 0):g}H{width}"}
    )
    svg.append(_draw_shape(Line(_COLOR), list(enumerate(values)), size, scales))
    if not large:
        padded = [None, *values, None]
        if isolated := [(x, y) for x, y in known if padded[x] is padded[x + 2] is None]:
            svg.append(_draw_shape(Dots(_COLOR, 1), isolated, size, scales))  # no line shows these
        return _to_markup(svg)
    dates = format_period_starts(periods)
    tooltips = [f"{dates[x]}: {format_value(y)}" for x, y in known]
    svg.append(_draw_shape(Dots(_COLOR, 1.5), known, size, scales, tooltips))
    high = format_value(top or max(heights)) if any(heights) or top else ""
    return _TREND_WITH_AXES.format(
        high, format_value(min(heights)), _to_markup(svg), dates[0], dates[-1]
    )


def format_period_starts(periods: Periods) -> list[str]:
    """Return a short label for each period: its date, its time or both."""
    days = {format_time(each, "%Y-%m-%d") for each in periods.starts_ns}
    pattern = "%H:%M" if len(days) == 1 else "%b %d %H:%M"
    if periods.width_s >= 86400:
        pattern = "%b %d" if periods.width_s * periods.count < 300 * 86400 else "%Y-%m-%d"
    return [format_time(each, pattern) for each in periods.starts_ns]


def draw_scatter(
    xs: Sequence[float | None],
    ys: Sequence[float | None],
    formats: tuple[Callable[[float], str], Callable[[float], str]],
    label: str,
) -> Markup:
    """Return a plot of numbered points. Both axes take in 0, and an unknown point is left out."""
    pairs = enumerate(zip(xs, ys, strict=True), 1)
    points = {number: (x, y) for number, (x, y) in pairs if x is not None and y is not None}
    sides = zip((0, 0), *points.values(), strict=True)
    ranges = [(0 - _round_up(-min(side)), _round_up(max(side))) for side in sides]
    scales = _LinearScale(*ranges[0]), _LinearScale(*ranges[1])
    x_axis, y_axis = (
        _create_axis(sorted({low, (low + high) / 2, high}), format_tick)
        for (low, high), format_tick in zip(ranges, formats, strict=True)
    )
    svg, (width, height) = _create_plot(label, x_axis, y_axis, scales), _PLOT_SIZE
    svg.set("viewBox", "-64 -16 396 196")
    for number, (x, y) in points.items():
        left, down = scales[0].project(x, 0, width), scales[1].project(y, height, 0)
        group = SubElement(svg, "g", {"class": "point", "transform": f"translate({left} {down})"})
        SubElement(group, "circle", r="9")
        SubElement(group, "text", y="4").text = str(number)
    return _to_markup(svg)


def draw_pass_curves(pass_at_k: Sequence[float], pass_hat_k: Sequence[float]) -> Markup:
    """Return a plot of pass@k and pass^k against k."""
    ks = range(1, len(pass_at_k) + 1)
    scales = _LinearScale(1, len(ks)), _LinearScale(0, 1)
    x_axis = _create_axis(ks[:: -(-len(ks) // 8)], str)
    y_axis = _create_axis([0, 0.5, 1], "{:.0%}".format)
    svg = _create_plot("pass@k and pass^k by k", x_axis, y_axis, scales)
    for name, values, css_class in (("pass@", pass_at_k, "at"), ("pass^", pass_hat_k, "hat")):
        points = list(zip(ks, values, strict=True))
        tooltips = [f"{name}{k}: {value:.1%}" for k, value in points]
        dots = Dots(_COLOR, 3 if len(ks) < 20 else 1)
        group = SubElement(svg, "g", {"class": css_class})
        group.append(_draw_shape(Line(_COLOR), points, _PLOT_SIZE, scales))
        group.append(_draw_shape(dots, points, _PLOT_SIZE, scales, tooltips))
    return _to_markup(svg)


def draw_histogram(histogram: Histogram, format_tick: Callable[[float], str], label: str) -> Markup:
    """Return a column chart of the runs in each bin."""
    counts = [*histogram.counts, *[0] * (_MIN_BINS - len(histogram.counts))]
    edges = [format_tick(number * histogram.width) for number in range(len(counts) + 1)]
    tooltips = [f"{name}: {runs}" for name, runs in list_bins(histogram, format_tick, counts)]
    bins = list(map(str, range(len(counts))))  # leather needs text for an ordinal scale
    scales = _BinScale(bins), _LinearScale(0, max(counts))
    x_axis = _create_axis(bins[:: 5 if len(bins) > 10 else 2], lambda name: edges[int(name)])
    y_axis = _create_axis([0, max(counts)], "{:,}".format)
    svg = _create_plot(label, x_axis, y_axis, scales)
    points = list(zip(bins, counts, strict=True))
    svg.append(_draw_shape(Columns(_COLOR), points, _PLOT_SIZE, scales, tooltips))
    return _to_markup(svg)


def list_bins(
    histogram: Histogram, format_tick: Callable[[float], str], counts: Sequence[int] = ()
) -> list[tuple[str, str]]:
    """Return each bin's range and its runs, in words."""
    bins = []
    for number, count in enumerate(counts or histogram.counts):
        low, high = (format_tick(edge * histogram.width) for edge in (number, number + 1))
        is_open = histogram.open_ended and number == len(histogram.counts) - 1
        bins.append(
            (f"{low} {'and above' if is_open else f'to under {high}'}", pluralize(count, "run"))
        )
    return bins


class _LinearScale(Scale):  # type: ignore[misc]
    """Unlike leather's own, it keeps exactly to its domain, and writes one decimal and not 28."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._extent = low, (high - low) or 1

    def project(self, value: float, range_min: float, range_max: float) -> float:
        return round(range_min + (value - self._low) / self._extent * (range_max - range_min), 1)


class _BinScale(Ordinal):  # type: ignore[misc]
    """Puts each tick at the left edge of its bin, not in the middle."""

    def project(self, value: str, range_min: float, range_max: float) -> float:
        return self.project_interval(value, range_min, range_max)[0]

    def project_interval(self, value: str, range_min: float, range_max: float) -> list[float]:
        return [round(float(x), 1) for x in super().project_interval(value, range_min, range_max)]


def _round_up(amount: float) -> float:
    """Return the next amount whose half is round too, for the end of an axis."""
    unit = 2 * 10.0 ** (ceil(log10(amount)) - 1) if amount else 1
    return ceil(amount / unit) * unit


def _create_svg(css_class: str, view_box: Sequence[int], label: str) -> Element:
    box = " ".join(map(str, view_box))
    return Element("svg", {"class": css_class, "viewBox": box, "role": "img", "aria-label": label})


def _create_plot(label: str, x_axis: Any, y_axis: Any, scales: tuple[Any, Any]) -> Element:
    svg = _create_svg("plot", _PLOT_VIEW_BOX, label)
    svg.append(x_axis.to_svg(*_PLOT_SIZE, scales[0], "bottom"))
    svg.append(y_axis.to_svg(*_PLOT_SIZE, scales[1], "left"))
    return svg


def _create_axis(ticks: Sequence[Any], format_tick: Callable[[Any], str]) -> Any:
    return Axis(list(ticks), lambda value, *_: format_tick(value))


def _draw_shape(
    shape: Any,
    points: Sequence[Any],
    size: tuple[int, int],
    scales: tuple[Any, Any],
    tooltips: Sequence[str] = (),
) -> Element:
    group: Element = shape.to_svg(*size, *scales, Series(points), None)
    for mark, tooltip in zip(group, tooltips, strict=bool(tooltips)):
        SubElement(mark, "title").text = tooltip
    return group


def _to_markup(svg: Element) -> Markup:
    return Markup(tostring(svg, encoding="unicode"))
