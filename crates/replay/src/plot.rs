//! Draws a sweep: the achieved rate and the latency, each against the offered rate.

use std::ops::Range;

use headrace_observe::output::shorten;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::run::Run;
use crate::sweep::Sweep;

const SIZE: (u32, u32) = (800, 760);
const TITLE_HEIGHT: u32 = 64;
const RATE_HEIGHT: u32 = 420;
const TITLE_WIDTH_MAX: usize = 64;
const FONT: &str = "sans-serif";
const KEPT_UP: RGBColor = RGBColor(0, 114, 178);
const FELL_BEHIND: RGBColor = RGBColor(213, 94, 0);
const GUIDE: RGBColor = RGBColor(120, 120, 120);
const GRID: RGBColor = RGBColor(228, 228, 228);

type Drawn<T> = Result<T, Box<dyn std::error::Error>>;

pub fn draw(sweep: &Sweep, title: &str) -> Drawn<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let centred = |size| TextStyle::from((FONT, size)).pos(Pos::new(HPos::Center, VPos::Center));
        page.draw_text(&shorten(title, TITLE_WIDTH_MAX), &centred(22), (SIZE.0 as i32 / 2, 24))?;
        page.draw_text(&format!("The target {}", sweep.conclusion()), &centred(17), (SIZE.0 as i32 / 2, 52))?;

        let (rates, latencies) = page.split_vertically(TITLE_HEIGHT).1.split_vertically(RATE_HEIGHT);
        draw_panel(&rates, sweep, "achieved requests/s", Run::achieved_rate, true)?;
        let p99 = |run: &Run| run.tally.latency.quantile(0.99).as_secs_f64() * 1e3;
        draw_panel(&latencies, sweep, "p99 latency, ms", p99, false)?;
        page.present()?;
    }
    Ok(svg)
}

/// For a logarithmic axis, with a margin.
fn range(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, 0.0), |(low, high), value| (value.min(low), value.max(high)));
    if low <= high { low / 1.5..high * 1.5 } else { 1.0..10.0 }
}

/// 1, 2 and 5 times the powers of ten, since a sweep may span less than a decade; or the powers alone if it spans many.
fn ticks(range: &Range<f64>) -> Vec<f64> {
    let steps: &[f64] = if range.end / range.start > 2e3 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let all = (-6..12).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
    all.filter(|tick| range.contains(tick)).collect()
}

fn label(value: &f64) -> String {
    match *value {
        1e6.. => format!("{}M", (value / 1e6) as f32),
        1e3.. => format!("{}k", (value / 1e3) as f32),
        _ => format!("{}", *value as f32),
    }
}

fn draw_panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    sweep: &Sweep,
    name: &str,
    measure: fn(&Run) -> f64,
    is_rate: bool,
) -> Drawn<()> {
    let point = |run: &Run| (run.offered_rate(), measure(run));
    let runs = Vec::from_iter(sweep.0.iter().filter(|run| measure(run) > 0.0));
    let across = range(sweep.0.iter().map(Run::offered_rate));
    let offered = sweep.0.iter().filter(|_| is_rate).map(Run::offered_rate);
    let up = range(runs.iter().map(|run| measure(run)).chain(offered));
    let axis = |range: &Range<f64>| range.clone().log_scale().with_key_points(ticks(range));
    let mut chart = ChartBuilder::on(area)
        .margin(10)
        .margin_right(30)
        .x_label_area_size(44)
        .y_label_area_size(70)
        .build_cartesian_2d(axis(&across), axis(&up))?;
    (chart.configure_mesh().x_desc("offered requests/s").y_desc(name))
        .x_label_formatter(&label)
        .y_label_formatter(&label)
        .label_style((FONT, 15))
        .bold_line_style(GRID)
        .draw()?;

    if is_rate {
        let diagonal = [across.start.max(up.start), across.end.min(up.end)].map(|rate| (rate, rate));
        (chart.draw_series(DashedLineSeries::new(diagonal, 6, 5, GUIDE.into()))?.label("achieved = offered"))
            .legend(|(x, y)| PathElement::new([(x, y), (x + 16, y)], GUIDE));
    }
    if let Some(best) = sweep.best().filter(|_| sweep.is_saturated()) {
        let rate = best.offered_rate();
        chart.draw_series(DashedLineSeries::new([(rate, up.start), (rate, up.end)], 2, 4, KEPT_UP.into()))?;
    }
    chart.draw_series(LineSeries::new(runs.iter().map(|run| point(run)), GUIDE.stroke_width(2)))?;
    let points = |kept_up| runs.iter().filter(move |run| run.has_kept_up() == kept_up).map(|run| point(run));
    (chart.draw_series(points(true).map(|at| Circle::new(at, 5, KEPT_UP.filled())))?.label("kept up"))
        .legend(|(x, y)| Circle::new((x + 8, y), 5, KEPT_UP.filled()));
    (chart.draw_series(points(false).map(|at| TriangleMarker::new(at, 7, FELL_BEHIND.filled())))?.label("fell behind"))
        .legend(|(x, y)| TriangleMarker::new((x + 8, y), 7, FELL_BEHIND.filled()));
    if is_rate {
        (chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font((FONT, 15)))
            .background_style(WHITE)
            .border_style(GRID)
            .draw()?;
    }
    Ok(())
}
