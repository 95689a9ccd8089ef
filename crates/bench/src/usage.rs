//! What Linux says about processes: their memory, their CPU time and the clock that they share.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::ClockId;
use nix::unistd::Pid;

/// Nanoseconds on the clock that Java's `System.nanoTime` reads too.
pub(crate) fn now() -> u64 {
    let now = (ClockId::CLOCK_MONOTONIC.now()).expect("Linux has a monotonic clock");
    Duration::from(now).as_nanos() as u64
}

pub(crate) fn resident_bytes(pid: u32) -> Option<u64> {
    status_bytes(pid, "VmRSS:")
}

/// This process's resident memory, without the pages of its program.
pub(crate) fn allocated_bytes() -> Result<u64> {
    status_bytes(std::process::id(), "RssAnon:").context("this row needs /proc")
}

fn status_bytes(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(size.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// 200 clients may need more descriptors than the usual 1,024.
pub(crate) fn allow_many_connections() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

/// User and system time, of all threads.
pub(crate) fn cpu_time(pid: u32) -> Option<Duration> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into().ok()?));
    Some(clock.ok()?.now().ok()?.into())
}

pub(crate) fn machine() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    format!("{cores} cores of {model}")
}
