//! `fencelock cron`.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use fencelock::backend::kit::Backoff;
use fencelock::{ErrorKind, Locks, PeriodRun};
use rustix::process::{WaitOptions, wait};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::time::{sleep, timeout};

use super::signals::Signals;
use super::supervise::{Finished, supervise};
use super::{CLOSE_TIMEOUT, interrupted};
use crate::args::Cron;
use crate::exit::{Failure, Outcome};
use crate::output::{self, print, say};
use crate::servers::Servers;
use crate::watchdog::{Ending, Watchdog};
use crate::{instant, program};

pub(crate) fn print_occurrences(options: &Cron, count: u32) -> Outcome {
    let from = options.from.unwrap_or_else(SystemTime::now);
    let occurrences = job(&Locks::in_memory(), options).occurrences_after(from)?;
    let lines = occurrences.map(|time| instant::show(time) + "\n");
    print(lines.take(count as usize).collect::<String>()).map(|()| 0)
}

pub(crate) async fn cron(servers: Servers<'_>, options: &Cron) -> Outcome {
    check_input(options).await?;
    program::check(&options.command[0])?;
    output::say_warnings();
    let mut signals = Signals::listen().map_err(Failure::system("listen for signals"))?;
    signals.keep_first_term();
    let locks = tokio::select! {
        biased;
        signal = signals.ending() => return Ok(status_after(signal)),
        locks = connect(servers) => locks?,
    };
    let served = serve(&locks, options, &mut signals).await;
    let _ = locks.close_timeout(CLOSE_TIMEOUT).await;
    served.map(status_after)
}

fn job(locks: &Locks, options: &Cron) -> fencelock::Cron {
    let job = locks.cron(&options.name, &options.expression);
    let job = job.ttl(options.hold.ttl).retries(options.retries);
    let job = options.tz.iter().fold(job, fencelock::Cron::time_zone);
    let job = options.hold.label.iter().fold(job, fencelock::Cron::label);
    (options.deadline.into_iter()).fold(job, fencelock::Cron::deadline)
}

/// The library checks its input before it finds that the locks are closed.
async fn check_input(options: &Cron) -> Result<(), Failure> {
    let private = Locks::in_memory();
    private.close().await;
    match job(&private, options).try_start().await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error.into()),
        _ => Ok(()),
    }
}

/// A host may come up before its server.
async fn connect(servers: Servers<'_>) -> fencelock::Result<Locks> {
    let (mut backoff, mut has_said) = (Backoff::up_to(Duration::from_secs(1)), false);
    loop {
        match servers.connect().await {
            Err(error) if error.kind().is_transient() => {
                if !std::mem::replace(&mut has_said, true) {
                    say(&format!("waiting for the server: {error}"));
                }
            }
            connected => return connected,
        }
        sleep(backoff.next_pause()).await;
    }
}

/// Gives the signal that ended it.
async fn serve(locks: &Locks, options: &Cron, signals: &mut Signals) -> Result<i32, Failure> {
    let job = job(locks, options);
    loop {
        let mut next = pin!(job.next_run());
        let run = tokio::select! {
            biased;
            signal = signals.ending() => {
                // An occurrence that is being spent just now must still have its run.
                let _ = locks.close_timeout(Duration::ZERO).await;
                if signal != SIGTERM {
                    let _ = timeout(CLOSE_TIMEOUT, next).await;
                    return Ok(signal);
                }
                tokio::select! {
                    biased;
                    run = next => match run {
                        Ok(run) => run,
                        Err(_) => return Ok(signal),
                    },
                    second = signals.ending() => return Ok(second),
                }
            }
            run = &mut next => run?,
        };
        let finished = run_command(run, options, signals).await;
        // Daemons that earlier commands left behind have become our children.
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        let had_ctrl_c =
            |it: Finished| it.interrupted_alone && it.ending == Ending::Signalled(SIGINT);
        match signals.asked_to_end() {
            Some(signal) => return Ok(signal),
            None if finished.is_some_and(had_ctrl_c) => return Ok(SIGINT),
            None => {}
        }
    }
}

/// A failure is reported here, and is no reason to stop.
async fn run_command(run: PeriodRun, options: &Cron, signals: &mut Signals) -> Option<Finished> {
    let (name, held) = (&options.name, run.job_run().held());
    let subject = format!(
        "job {name:?}: the run for {}",
        instant::show(run.period_start())
    );
    if options.verbose {
        say(&format!("{subject} starts, with token {}", held.token()));
    }
    let finished = async {
        let watchdog = Watchdog::start(&options.command, name).await;
        let watchdog = watchdog.map_err(Failure::system("start the watchdog"))?;
        supervise(&held, watchdog, signals).await
    };
    let finished = finished.await;
    let ending = finished.as_ref().map(|finished| finished.ending);
    match ending {
        Ok(Ending::Exited(0)) => {}
        Ok(ending) => say(&format!("{subject} failed with status {}", ending.status())),
        Err(failure) => say(&format!("{subject} failed: {}", failure.message)),
    }
    // The library has warned of whatever goes wrong here.
    let _ = run.finish(matches!(ending, Ok(Ending::Exited(0)))).await;
    finished.ok()
}

fn status_after(signal: i32) -> u8 {
    match signal {
        SIGTERM => 0,
        _ => interrupted(signal),
    }
}
