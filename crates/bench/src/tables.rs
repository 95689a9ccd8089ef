//! The report as Markdown tables, which also read well on a terminal.

use std::fmt;

use crate::latency::RoundTrips;
use crate::plan::Contender;
use crate::report::Report;
use crate::row::{Figures, Row};
use crate::scale::Series;
use crate::stats::Estimate;
use crate::targets::Limit;
use crate::verdict::{Bound, Verdict};

type Line = Vec<String>;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: String = self.servers.iter().map(|s| format!(", {s}")).collect();
        writeln!(f, "`{}` on {}{servers}.", self.command, self.machine)?;
        let musts = met(self.verdicts.iter().filter_map(|verdict| verdict.must));
        let aims = met(self.verdicts.iter().filter_map(|verdict| verdict.aim));
        writeln!(f, "It met {musts} musts and {aims} aims.")?;

        let header = "backend|workload|measure|value|95% interval|must|aim";
        table(f, "Targets", header, self.verdicts.iter().map(verdict))?;

        let header = "backend|workload|faster peer (fencelock's speed ÷ its)";
        let lines = self.rows.iter().filter_map(faster_peers);
        table(f, "Where a peer is faster", header, lines)?;

        let header = "backend|loopback ms|through the relay ms|added ms|relay's delay ms";
        let lines = self.round_trips.iter().map(round_trips);
        table(f, "Round trips", header, lines)?;

        let (hand_offs, cycles): (Vec<_>, Vec<_>) =
            self.rows.iter().partition(|row| row.workload.is_hand_off());
        let header = "backend|workload|contender|hand-offs|p50 ms|p99 ms|round trip ms|commit ms|\
                      round trips at p50|requests|overlaps";
        table(f, "Hand-off", header, each_contender(&hand_offs, hand_off))?;

        for rows in cycles.chunk_by(|a, b| a.backend == b.backend) {
            let header = "workload|contender|cycles/s|fencelock ÷ it|p50 ms|p99 ms|Jain tasks|\
                          Jain procs|requests|server µs|client µs|client MiB|overlaps";
            let title = rows[0].backend.to_string();
            table(f, &title, header, each_contender(rows, speed))?;
        }

        let header = "backend|workload|measure|value|÷ the smallest size's";
        let lines = self.series.iter().map(|series| scale(series, &self.series));
        table(f, "Scale", header, lines)?;

        let failures = self.failures.iter().map(|failure| failure.to_vec());
        table(f, "Rows that failed", "row|cause", failures)
    }
}

/// As in "3 of 4".
fn met(bounds: impl Iterator<Item = Bound>) -> String {
    let (met, missed): (Vec<_>, Vec<_>) = bounds.partition(|bound| bound.met);
    format!("{} of {}", met.len(), met.len() + missed.len())
}

fn verdict(verdict: &Verdict) -> Line {
    let interval = verdict.estimate.interval;
    vec![
        verdict.backend.to_string(),
        verdict.row.clone(),
        verdict.measure.clone(),
        with_spread(Some(verdict.estimate), 3),
        String::from_iter(interval.map(|[low, high]| format!("{low:.2} to {high:.2}"))),
        bound(verdict.must, "MISSED"),
        bound(verdict.aim, "missed"),
    ]
}

fn faster_peers(row: &Row) -> Option<Line> {
    let contenders = row.figures.iter().map(|figures| figures.contender);
    let peers = contenders.filter(|&it| it != Contender::Floor && !it.is_ours());
    let faster = peers.filter_map(|peer| {
        let ratio = row.ratio(Contender::Fencelock, peer)?;
        (ratio.value < 1.0).then(|| format!("{peer} ({})", with_spread(Some(ratio), 2)))
    });
    let faster: Vec<_> = faster.collect();
    (!faster.is_empty()).then(|| vec![row.backend.to_string(), row.title(), faster.join(", ")])
}

fn round_trips(times: &RoundTrips) -> Line {
    vec![
        times.backend.to_string(),
        format!("{:.3}", times.loopback_ms),
        format!("{:.3}", times.relayed_ms),
        format!("{:.3}", times.relayed_ms - times.loopback_ms),
        format!("{:.3}", times.delay_ms),
    ]
}

fn each_contender(rows: &[&Row], line: fn(&Row, &Figures) -> Line) -> impl Iterator<Item = Line> {
    (rows.iter()).flat_map(move |row| row.figures.iter().map(move |figures| line(row, figures)))
}

fn hand_off(row: &Row, figures: &Figures) -> Line {
    let is_first = figures.contender == Contender::Fencelock;
    let baseline = row.baseline.filter(|_| is_first);
    let p50 = Estimate::of(figures.hand_off_p50_ms.values().copied());
    vec![
        String::from_iter(is_first.then(|| row.backend.to_string())),
        String::from_iter(is_first.then(|| row.title())),
        figures.contender.to_string(),
        figures.hand_offs.to_string(),
        with_spread(Some(p50), 2),
        format!("{:.2}", figures.hand_off_p99_ms),
        cell(baseline.map(|baseline| baseline.round_trip_ms), 2),
        cell(baseline.map(|baseline| baseline.commit_ms), 2),
        with_spread(row.hand_off_round_trips(figures).filter(|_| is_first), 2),
        cell(figures.requests_per_grant, 2),
        figures.overlaps.to_string(),
    ]
}

fn speed(row: &Row, figures: &Figures) -> Line {
    let is_first = figures.contender == Contender::Fencelock;
    let ratio = row.ratio(Contender::Fencelock, figures.contender);
    let mebibytes = |bytes| bytes as f64 / f64::from(1 << 20);
    vec![
        String::from_iter(is_first.then(|| row.title())),
        figures.contender.to_string(),
        with_spread(Some(figures.speed()), 0),
        with_spread(ratio.filter(|_| !is_first), 2),
        format!("{:.2}", figures.wait_p50_ms),
        format!("{:.2}", figures.wait_p99_ms),
        cell(figures.jain_tasks, 3),
        cell(figures.jain_processes, 3),
        cell(figures.requests_per_grant, 2),
        cell(figures.server_cpu_us_per_grant, 0),
        cell(figures.client_cpu_us_per_grant, 0),
        cell(figures.client_memory_bytes.map(mebibytes), 0),
        cell(figures.jain_tasks.map(|_| figures.overlaps as f64), 0),
    ]
}

fn scale(series: &Series, all: &[Series]) -> Line {
    let growth = series.smallest_among(all).map(|it| series.over(it));
    vec![
        series.backend.to_string(),
        series.title(),
        series.gauge.to_string(),
        with_spread(Some(series.estimate()), 2),
        with_spread(growth.filter(|growth| growth.value.is_finite()), 2),
    ]
}

fn cell(value: Option<f64>, decimals: usize) -> String {
    String::from_iter(value.map(|value| format!("{value:.decimals$}")))
}

fn with_spread(estimate: Option<Estimate>, decimals: usize) -> String {
    let value = cell(estimate.map(|estimate| estimate.value), decimals);
    match estimate.and_then(|estimate| estimate.spread) {
        Some(spread) => format!("{value} ±{spread:.decimals$}"),
        None => value,
    }
}

fn bound(bound: Option<Bound>, miss: &str) -> String {
    String::from_iter(bound.map(|bound| {
        let (sign, limit) = match bound.limit {
            Limit::AtLeast(limit) => ('≥', limit),
            Limit::AtMost(limit) => ('≤', limit),
            Limit::Under(limit) => ('<', limit),
        };
        format!("{sign} {limit}: {}", if bound.met { "met" } else { miss })
    }))
}

/// A table without lines is left out.
fn table(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    header: &str,
    lines: impl IntoIterator<Item = Line>,
) -> fmt::Result {
    let header: Vec<_> = header.split('|').map(str::to_owned).collect();
    let mut lines: Vec<_> = [header].into_iter().chain(lines).collect();
    if lines.len() == 1 {
        return Ok(());
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    writeln!(f, "\n### {title}\n")?;
    for line in lines {
        for (cell, width) in line.iter().zip(&widths) {
            write!(f, "| {cell:width$} ")?;
        }
        writeln!(f, "|")?;
    }
    Ok(())
}
