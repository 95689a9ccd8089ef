//! What has left the command's group ends with the lock too, on Linux.

use std::fs;

use fencelock_conformance::proxy::Direction;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::rig::{Exits, Process, REDIS, Rig, is_alive, ps, send, trials, until};

trials! {
    REDIS.into_iter().filter(|_| cfg!(target_os = "linux")) => [
        a_killed_holder_ends_what_timeout_started,
        a_killed_holder_ends_what_setsid_started,
        a_killed_holder_ends_a_double_fork,
        a_killed_holder_ends_a_nested_run_within_its_own_grace,
        a_killed_holder_ends_processes_that_keep_forking,
        a_stopped_holder_ends_every_descendant,
        a_holder_that_is_cut_off_ends_every_descendant,
        a_break_ends_every_descendant,
        a_killed_watchdog_takes_every_descendant_with_it,
        a_killed_watchdog_takes_processes_that_keep_forking_with_it,
        a_killed_watchdog_spares_the_children_that_we_inherited,
        a_command_that_is_told_to_end_takes_every_descendant_with_it,
        a_command_that_dies_of_a_signal_takes_every_descendant_with_it,
        a_daemon_survives_a_normal_end_with_any_status,
    ],
}

/// Notes each TERM and carries on. Like every loop here, it ends when the test's directory goes.
const WORKER: &str = r#"trap 'echo >> "$1.termed"' TERM; echo $$ > "$1.pid"
    while [ -e worker ]; do sleep 1 & wait; done"#;
/// Forks as fast as it can, into new sessions.
const FORKER: &str = "while [ -e worker ]; do setsid sleep 20 & done";
/// Never has the same number, parent, group or session for long.
const HOPPER: &str = "[ -e worker ] && setsid sh hopper &";

/// A worker's name, and the line that starts it outside the command's group.
type Escape = (&'static str, &'static str);

const TIMEOUT: Escape = ("timeout", "timeout 300 sh worker timeout &");
const SETSID: Escape = ("setsid", "setsid sh worker setsid &");
const DOUBLE_FORK: Escape = ("daemon", "(setsid sh -c 'sh worker daemon &' &)");
const NESTED: Escape = (
    "nested",
    r#"fencelock run --ttl 100s "$NAME-inner" -- sh worker nested &"#,
);
const EVERY_ESCAPE: [Escape; 4] = [TIMEOUT, SETSID, DOUBLE_FORK, NESTED];

/// Every descendant inherits a lock on the file `work`, so this succeeds once the last has gone.
const NONE_IS_LEFT: &str = "flock -n work true";

struct Job {
    holder: Process,
    watchdog: Pid,
    escapes: Vec<Escape>,
}

impl Job {
    fn start(rig: &Rig, options: &str, escapes: &[Escape]) -> Self {
        Self::ending_with(rig, options, escapes, "wait; exec sleep 300")
    }

    fn ending_with(rig: &Rig, options: &str, escapes: &[Escape], last_line: &str) -> Self {
        write_scripts(rig, escapes, last_line);
        let mut holder = Process::start(&mut rig.run(options, ". ./job"));
        for (name, _) in escapes {
            let worker = rig.pid(&format!("{name}.pid"));
            assert_ne!(ps("pgid", worker), rig.line("leader"), "{name}");
        }
        let watchdog = rig.pid("watchdog");
        holder.assert_running();
        rig.shell(NONE_IS_LEFT).exits(1);
        Self {
            holder,
            watchdog,
            escapes: escapes.to_vec(),
        }
    }

    #[track_caller]
    fn assert_all_got_term(&self, rig: &Rig) {
        for (name, _) in &self.escapes {
            assert!(rig.path(&format!("{name}.termed")).exists(), "{name}");
        }
    }
}

fn write_scripts(rig: &Rig, escapes: &[Escape], last_line: &str) {
    let lines: Vec<_> = escapes.iter().map(|(_, line)| *line).collect();
    let job = format!(
        "exec 9> work; flock 9; echo $$ > leader; echo $PPID > watchdog\n{}\n{last_line}",
        lines.join("\n")
    );
    let scripts = [
        ("job", &*job),
        ("worker", WORKER),
        ("forker", FORKER),
        ("hopper", HOPPER),
    ];
    for (file, script) in scripts {
        fs::write(rig.path(file), script).unwrap();
    }
}

fn a_killed_holder_ends(rig: &Rig, escape: Escape) {
    let job = Job::start(rig, "--ttl 8s", &[escape]);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    send(Signal::KILL, job.holder.pid());
    next.exits(0);
    job.assert_all_got_term(rig);
    until("the watchdog", || (!is_alive(job.watchdog)).then_some(()));
}

fn a_killed_holder_ends_what_timeout_started(rig: &Rig) {
    a_killed_holder_ends(rig, TIMEOUT);
}

fn a_killed_holder_ends_what_setsid_started(rig: &Rig) {
    a_killed_holder_ends(rig, SETSID);
    assert_eq!(rig.lines("setsid.termed").len(), 1);
}

fn a_killed_holder_ends_a_double_fork(rig: &Rig) {
    a_killed_holder_ends(rig, DOUBLE_FORK);
}

fn a_killed_holder_ends_a_nested_run_within_its_own_grace(rig: &Rig) {
    a_killed_holder_ends(rig, NESTED);
}

/// They start late, since they take the processor from every other test.
const FORK_ON_GO: &str = r#"trap '' TERM; until [ -e go ]; do sleep 0.1; done
    setsid sh forker & sh hopper; sh hopper; sleep 0.1; echo > forking; wait"#;

fn a_killed_holder_ends_processes_that_keep_forking(rig: &Rig) {
    let job = Job::ending_with(rig, "--ttl 5s", &[], FORK_ON_GO);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    rig.let_go();
    rig.line("forking");
    send(Signal::KILL, job.holder.pid());
    next.exits(0);
}

fn a_killed_watchdog_takes_processes_that_keep_forking_with_it(rig: &Rig) {
    let mut job = Job::ending_with(rig, "", &[], FORK_ON_GO);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    rig.let_go();
    rig.line("forking");
    send(Signal::KILL, job.watchdog);
    job.holder.exits(70);
    next.exits(0);
}

fn a_stopped_holder_ends_every_descendant(rig: &Rig) {
    let mut job = Job::start(rig, "--ttl 8s", &EVERY_ESCAPE);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    kill_process_group(job.holder.pid(), Signal::STOP).unwrap();
    next.exits(0);
    job.assert_all_got_term(rig);
    send(Signal::CONT, job.holder.pid());
    job.holder.exits(76);
}

fn a_holder_that_is_cut_off_ends_every_descendant(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    let mut job = Job::start(rig, &format!("--ttl 8s --url {url}"), &EVERY_ESCAPE);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    proxy.link().silence(Direction::Both);
    job.holder.exits(76);
    rig.shell(NONE_IS_LEFT).exits(0);
    next.exits(0);
    job.assert_all_got_term(rig);
}

fn a_break_ends_every_descendant(rig: &Rig) {
    let mut job = Job::start(rig, "--ttl 9s", &EVERY_ESCAPE);
    rig.fencelock("break NAME").exits(0);
    job.holder.exits(76).saying("broken");
    rig.shell(NONE_IS_LEFT).exits(0);
}

fn a_killed_watchdog_takes_every_descendant_with_it(rig: &Rig) {
    let mut job = Job::start(rig, "", &EVERY_ESCAPE);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    send(Signal::KILL, job.watchdog);
    job.holder.exits(70);
    next.exits(0);
}

fn a_killed_watchdog_spares_the_children_that_we_inherited(rig: &Rig) {
    write_scripts(rig, &[SETSID], "wait");
    let script = r#"sh worker child &
        (until [ -e setsid.pid ]; do sleep 0.1; done; sh worker orphan &) &
        exec fencelock run "$NAME" -- sh job"#;
    let mut holder = Process::start(&mut rig.shell(script));
    let strangers = [rig.pid("child.pid"), rig.pid("orphan.pid")];
    let is_adopted = || ps("ppid", strangers[1]) == holder.pid().to_string();
    until("the orphan's adoption", || is_adopted().then_some(()));
    let mut next = rig.waiter("", NONE_IS_LEFT);
    send(Signal::KILL, rig.pid("watchdog"));
    holder.exits(70);
    next.exits(0);
    assert_eq!(strangers.map(is_alive), [true; 2]);
}

fn a_command_that_is_told_to_end_takes_every_descendant_with_it(rig: &Rig) {
    let last_line = "trap 'exit 0' TERM; echo > ready; wait";
    let mut job = Job::ending_with(rig, "--ttl 8s", &EVERY_ESCAPE, last_line);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    rig.line("ready");
    send(Signal::TERM, job.holder.pid());
    job.holder.exits(0);
    next.exits(0);
    job.assert_all_got_term(rig);
}

fn a_command_that_dies_of_a_signal_takes_every_descendant_with_it(rig: &Rig) {
    let mut job = Job::start(rig, "--ttl 8s", &EVERY_ESCAPE);
    let mut next = rig.waiter("", NONE_IS_LEFT);
    send(Signal::KILL, rig.pid("leader"));
    job.holder.exits(137);
    next.exits(0);
    job.assert_all_got_term(rig);
}

fn a_daemon_survives_a_normal_end_with_any_status(_: &Rig) {
    for status in [0, 3] {
        let rig = &Rig::new(REDIS[0]);
        // What stays in the group makes the watchdog send both TERM and KILL.
        let last_line =
            format!("trap '' TERM; sleep 300 & until [ -e go ]; do sleep 0.1; done; exit {status}");
        let mut job = Job::ending_with(rig, "--ttl 8s", &[SETSID, DOUBLE_FORK], &last_line);
        rig.let_go();
        job.holder.exits(status).silently();
        rig.assert_free();
        for (name, _) in job.escapes {
            assert!(is_alive(rig.pid(&format!("{name}.pid"))), "{name}");
            assert!(!rig.path(&format!("{name}.termed")).exists(), "{name}");
        }
    }
}
