//! As much of the simulation as fits in every test run, and all of the models.

use std::process::{Command, Output};

fn run(args: &[&str]) -> String {
    let program = env!("CARGO_BIN_EXE_fencelock-sim");
    let Output {
        status,
        stdout,
        stderr,
    } = Command::new(program).args(args).output().unwrap();
    let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(status.success(), "{printed}");
    printed
}

#[test]
fn the_first_seeds_keep_every_rule_and_reach_every_rare_state() {
    let report = run(&["simulate", "--seeds", "2000"]);
    assert!(report.contains("2000 seeds from 0 kept every rule"));
    let is_missed = |line: &str| line.trim_start().starts_with("0 ");
    assert!(!report.lines().any(is_missed), "{report}");
}

#[test]
fn a_seed_gives_the_same_trace_in_every_process() {
    for seed in 0..100 {
        let printed = run(&["simulate", "--trace", "--seed", &seed.to_string()]);
        assert!(printed.contains("is served"), "seed {seed} has no events");
        assert!(
            printed == fencelock_sim::simulation::trace(seed),
            "seed {seed} differs"
        );
    }
}

/// In both, a copy of the write that followed one flush arrives after the next.
#[test]
fn a_repeated_write_of_the_record_hides_no_second_flush() {
    for seed in ["790578", "950687"] {
        run(&["simulate", "--seed", seed]);
    }
}

#[test]
fn each_model_is_safe_and_needs_each_of_its_safeguards() {
    run(&["model"]);
}
