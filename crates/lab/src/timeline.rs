//! A history as one self-contained SVG picture: a lane per worker, a row per name in each.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use crate::check::Verdict;
use crate::clock::{Micros, SECOND, seconds};
use crate::fault::Fault;
use crate::history::{Event, History, Role};
use crate::spans;

const PIXELS_PER_SECOND: f64 = 24.0;
/// Viewers refuse much wider pictures.
const MAX_WIDTH: f64 = 30_000.0;
const LEFT: f64 = 150.0;
const TOP: f64 = 135.0;
const ROW: f64 = 10.0;
const GAP: f64 = 14.0;
/// In the order of [`Role::LABELS`].
const COLOURS: [&str; 7] = [
    "#0072b2", "#00694d", "#5fcfa6", "#56b4e9", "#7b5cb8", "#cc79a7", "#555555",
];
const STYLE: &str = "text{font:11px sans-serif;fill:#222}.title{font-size:15px;font-weight:bold}\
.name{font-size:9px;fill:#666;text-anchor:end}.lane{fill:#f3f3f3}.tick{fill:#ddd}\
.fault{fill:#e69f00;fill-opacity:.25}.breaking{fill:#d55e00;fill-opacity:.3}\
.lost{fill:#000}.violation{fill:#e00000}";

/// Draws `history`, with the violations of `verdict`. Each shape has a tooltip.
pub fn draw(history: &History, verdict: &Verdict) -> String {
    let holds = spans::holds(&history.records);
    let names = Vec::from_iter(BTreeSet::from_iter(holds.iter().map(|hold| &hold.name)));
    let workers = history.records.iter().filter_map(|record| record.worker);
    let lanes = workers.max().map_or(0, |last| last + 1);
    let lane_height = ROW * names.len() as f64;
    let lane_top = |worker: usize| TOP + (lane_height + GAP) * worker as f64;
    let row_top = |worker, name: &String| {
        lane_top(worker) + ROW * names.binary_search(&name).unwrap_or(0) as f64
    };
    let length = seconds(history.end()).max(1.0);
    let scale = PIXELS_PER_SECOND.min(MAX_WIDTH / length);
    let x = |time: Micros| LEFT + seconds(time) * scale;
    let (right, bottom) = (x(history.end()), lane_top(lanes));

    let mut svg = Svg::default();
    heading(&mut svg, history, verdict);
    for worker in 0..lanes {
        let top = lane_top(worker);
        svg.rect("lane", (LEFT, right), top, lane_height, "");
        svg.text("", 10.0, top + 12.0, format_args!("worker {worker}"));
        for name in &names {
            svg.text("name", LEFT - 6.0, row_top(worker, name) + 8.0, name);
        }
    }
    let step = 5 * (PIXELS_PER_SECOND / scale).ceil() as usize;
    for second in (0..=history.end() / SECOND).step_by(step) {
        let at = x(second * SECOND);
        svg.rect("tick", (at, at), TOP, bottom - TOP, "");
        svg.text("", at - 4.0, bottom + 14.0, format_args!("{second} s"));
    }
    for (index, outage) in spans::outages(&history.records).iter().enumerate() {
        let breaking = outage.fault == Fault::Break;
        let class = if breaking { "breaking" } else { "fault" };
        let (top, height) = match outage.worker {
            Some(worker) => (lane_top(worker), lane_height),
            None => (TOP, bottom - GAP - TOP),
        };
        let (from, to) = (seconds(outage.start), seconds(outage.end));
        let tip = format!("{}, {from:.3} to {to:.3} s", outage.fault);
        let left = x(outage.start);
        svg.rect(
            class,
            (left, x(outage.end).max(left + 3.0)),
            top,
            height,
            &tip,
        );
        let label = TOP - 8.0 - 13.0 * (index % 4) as f64;
        svg.rect(class, (left, left), label - 9.0, top - label + 9.0, "");
        svg.text("", left + 3.0, label, outage.fault);
    }
    for hold in &holds {
        let (top, span) = (
            row_top(hold.worker, &hold.name),
            (x(hold.granted), x(hold.until())),
        );
        svg.rect(
            hold.role.label(),
            span,
            top + 1.0,
            ROW - 2.0,
            &hold.to_string(),
        );
        if let Some(cause) = &hold.lost {
            svg.rect("lost", (span.1, span.1 + 2.5), top - 1.0, ROW + 2.0, cause);
        }
    }
    for record in &history.records {
        if let (Event::Fenced { name, .. }, Some(worker)) = (&record.event, record.worker) {
            svg.text("", x(record.at) - 4.0, row_top(worker, name) + 9.0, '×');
        }
    }
    for violation in &verdict.violations {
        let (at, tip) = (x(violation.at), violation.to_string());
        svg.rect("violation", (at - 1.0, at + 1.0), TOP, bottom - TOP, &tip);
    }
    svg.finish((right + 110.0).max(1_250.0), bottom + 26.0)
}

fn heading(svg: &mut Svg, history: &History, verdict: &Verdict) {
    let (title, violations) = (&history.header.title, verdict.violations.len());
    let title = format!("{title}: {violations} violations");
    svg.text("title", 10.0, 24.0, title);
    let marks = [
        ("lost", "guard lost"),
        ("fault", "fault"),
        ("breaking", "an operator's break"),
        ("violation", "violation"),
    ];
    let mut left = 10.0;
    for (class, label) in Role::LABELS
        .map(|role| (role, role))
        .into_iter()
        .chain(marks)
    {
        svg.rect(class, (left, left + 14.0), 40.0, ROW, "");
        svg.text("", left + 18.0, 49.0, label);
        left += 34.0 + 6.0 * label.len() as f64;
    }
    svg.text("", left, 49.0, "× the store refused the token");
}

#[derive(Default)]
struct Svg(String);

impl Svg {
    fn rect(&mut self, class: &str, (left, right): (f64, f64), y: f64, height: f64, tip: &str) {
        let width = (right - left).max(1.0);
        let _ = write!(
            self.0,
            r#"<rect class="{class}" x="{left:.1}" y="{y}" width="{width:.1}" height="{height}""#
        );
        let _ = match tip {
            "" => writeln!(self.0, "/>"),
            tip => writeln!(self.0, "><title>{}</title></rect>", escape(tip)),
        };
    }

    fn text(&mut self, class: &str, x: f64, y: f64, text: impl Display) {
        let text = escape(&text.to_string());
        let _ = writeln!(
            self.0,
            r#"<text class="{class}" x="{x:.1}" y="{y}">{text}</text>"#
        );
    }

    fn finish(self, width: f64, height: f64) -> String {
        let roles = Role::LABELS.iter().zip(COLOURS);
        let roles: String = roles
            .map(|(role, colour)| format!(".{role}{{fill:{colour}}}"))
            .collect();
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\">\n\
             <style>{STYLE}{roles}</style>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
            self.0
        )
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(char::is_control, " ")
}
