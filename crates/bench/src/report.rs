//! The results of a run.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use crate::latency::RoundTrips;
use crate::row::Row;
use crate::scale::Series;
use crate::verdict::{self, Verdict};

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) command: String,
    pub(crate) machine: String,
    pub(crate) servers: BTreeSet<String>,
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) round_trips: Vec<RoundTrips>,
    pub(crate) rows: Vec<Row>,
    pub(crate) series: Vec<Series>,
    /// A row's title, and why it has no figures.
    pub(crate) failures: Vec<[String; 2]>,
    #[serde(skip)]
    started: Instant,
}

impl Report {
    pub(crate) fn new() -> Self {
        let args = std::env::args().skip(1).map(|arg| format!(" {arg}"));
        Self {
            command: format!("cargo xtask bench{}", String::from_iter(args)),
            machine: crate::usage::machine(),
            servers: BTreeSet::new(),
            verdicts: Vec::new(),
            round_trips: Vec::new(),
            rows: Vec::new(),
            series: Vec::new(),
            failures: Vec::new(),
            started: Instant::now(),
        }
    }

    pub(crate) fn announce(&self, title: &str) {
        eprintln!("{:3} s  {title}", self.started.elapsed().as_secs());
    }

    pub(crate) fn note(&mut self, title: &str, outcome: Result<()>) {
        if let Err(error) = outcome {
            eprintln!("failed: {error:#}");
            let cause = format!("{error:#}").replace('\n', " ");
            self.failures.push([title.to_owned(), cause]);
        }
    }

    /// Judges the figures.
    pub(crate) fn finish(&mut self) {
        self.announce("done");
        let of_series = |series| verdict::of_series(series, &self.series);
        let of_rows = self.rows.iter().flat_map(verdict::of_row);
        self.verdicts = (of_rows.chain(self.series.iter().filter_map(of_series))).collect();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.series.is_empty() && self.failures.is_empty()
    }
}
