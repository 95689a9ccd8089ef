//! Measures fencelock beside the plain recipes and other lock libraries, on real servers.
//!
//! This process starts the servers and collects the figures. Every contender runs in worker processes of
//! its own, which report when each lock was asked for, granted and given up.

mod chart;
mod contenders;
mod latency;
mod measure;
mod output;
mod plan;
mod relay;
mod report;
mod row;
mod scale;
mod selection;
mod server;
mod stats;
mod tables;
mod targets;
mod turn;
mod usage;
mod verdict;
mod worker;
mod workers;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::plan::{Backend, Workload};
use crate::report::Report;
use crate::selection::Selection;
use crate::server::MeasuredServer;
use crate::workers::IdleJvms;

/// Measures fencelock beside the plain recipes and other lock libraries.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Where performance.md, performance.json and performance.svg go [default: target/bench]
    #[arg(long)]
    out: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Debug, Subcommand)]
enum Role {
    #[command(hide = true)]
    Worker(worker::Args),
    #[command(hide = true)]
    Holder,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let report = match &args.role {
        Some(Role::Worker(args)) => return worker::serve(args).await,
        Some(Role::Holder) => return scale::holder::serve().await,
        None => run(&args.selection).await?,
    };
    ensure!(
        !report.is_empty(),
        "nothing was measured: --help says which backends each row runs on"
    );
    print!("{report}");
    output::write(&report, args.out)?;
    let mut figures = report.rows.iter().flat_map(|row| &row.figures);
    ensure!(
        !figures.any(|figures| figures.contender.is_ours() && figures.overlaps > 0),
        "fencelock had two holders at once; see the column overlaps"
    );
    ensure!(
        report.failures.is_empty(),
        "some rows failed; see the last table"
    );
    Ok(())
}

/// A row that fails is reported, and the run goes on.
async fn run(selection: &Selection) -> Result<Report> {
    usage::allow_many_connections()?;
    let mut report = Report::new();
    let mut holding = Vec::new();
    for backend in selection.backends() {
        let mut workloads = selection.workloads(backend);
        // That row crashes servers of its own.
        if workloads.pop_if(|last| *last == Workload::Held).is_some() {
            holding.push(backend);
        }
        if !workloads.is_empty() {
            run_on(backend, &workloads, selection, &mut report).await?;
        }
    }
    if !holding.is_empty() {
        report.announce("locks held through a restart");
        for (title, outcome) in scale::held::measure(&holding, selection.quick).await {
            let outcome = outcome.map(|series| report.series.extend(series));
            report.note(&title, outcome);
        }
    }
    report.finish();
    Ok(report)
}

async fn run_on(
    backend: Backend,
    workloads: &[Workload],
    selection: &Selection,
    report: &mut Report,
) -> Result<()> {
    let server = MeasuredServer::start(backend).await?;
    // They are dropped before the server, or they would log its loss.
    let mut jvms = IdleJvms::default();
    report.servers.insert(server.process.product().to_string());
    report.round_trips.push(latency::calibrate(&server).await?);
    for &workload in workloads {
        let title = format!("{backend}: {}", workload.title(backend));
        report.announce(&title);
        let outcome = if workload.shape(backend).is_some() {
            let contenders = selection.contenders(backend, workload);
            let pace = selection.pace(workload);
            let row = measure::row(&server, &mut jvms, workload, &contenders, pace).await;
            row.map(|row| report.rows.push(row))
        } else {
            let series = scale::measure(&server, workload, selection.scale_rounds()).await;
            series.map(|series| report.series.extend(series))
        };
        report.note(&title, outcome);
    }
    Ok(())
}
