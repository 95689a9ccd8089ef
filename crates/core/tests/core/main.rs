//! The core's timing and error handling, on tokio's paused clock over a scripted link.

mod batching;
mod closing;
mod errors;
mod holding;
mod input;
mod jobs;
mod many;
mod memory;
mod migrating;
mod modes;
mod operating;
mod reentry;
mod releasing;
mod runtimes;
mod script;
mod seam;
mod waiting;
mod work;
