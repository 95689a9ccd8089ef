//! The command never outlives the lock.

use std::time::Duration;

use fencelock_conformance::proxy::Direction;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::rig::{ALL, Exits, Process, REDIS, Rig, is_alive, ps, send, trials, until};

trials! {
    REDIS => [after_a_loss_we_exit_without_waiting_for_the_server],
    ALL => [
        a_holder_that_is_cut_off_ends_its_group_before_the_next_starts,
        a_stopped_holder_loses_its_group_before_the_next_starts,
        a_break_kills_the_group_without_a_grace,
        a_break_that_only_the_release_notices_gives_76,
        a_healthy_holder_outlasts_two_ttls,
        a_release_that_fails_keeps_the_commands_status,
        a_killed_holder_loses_its_group_before_the_next_starts,
    ],
    REDIS => [
        killing_the_holders_whole_group_spares_the_watchdog,
        the_watchdog_survives_every_signal_but_kill,
        a_killed_watchdog_takes_the_group_with_it_and_gives_70,
        a_command_that_ends_in_time_keeps_its_status_under_a_stopped_holder,
        one_lost_renewal_ends_no_command,
        a_holder_killed_at_any_point_of_its_start_leaves_nothing_running,
    ],
    REDIS.into_iter().filter(|_| cfg!(target_os = "linux")) => [
        killing_by_name_would_spare_the_watchdog,
        the_command_dies_even_if_holder_and_watchdog_die_together,
    ],
}

/// A leader, and a grandchild that notes TERM and carries on.
const STUBBORN: &str = r#"echo $$ > leader; echo $PPID > watchdog
    (sh -c 'trap "echo > termed" TERM; echo $$ > grandchild; while :; do sleep 300 & wait; done' &)
    exec sleep 300"#;

struct Job {
    holder: Process,
    leader: Pid,
    grandchild: Pid,
    watchdog: Pid,
}

impl Job {
    fn start(rig: &Rig, options: &str) -> Self {
        let mut holder = Process::start(&mut rig.run(options, STUBBORN));
        until("the holder's command", || {
            holder.assert_running();
            rig.lines("grandchild").pop()
        });
        Self {
            holder,
            leader: rig.pid("leader"),
            grandchild: rig.pid("grandchild"),
            watchdog: rig.pid("watchdog"),
        }
    }

    /// A waiter whose command fails if any process of this job's group exists.
    fn successor(&self, rig: &Rig) -> Process {
        let probe = format!("kill -s 0 -- -{}", self.leader);
        rig.shell(&probe).exits(0);
        rig.waiter("", &format!("! {probe}"))
    }

    fn is_gone(&self) -> bool {
        !is_alive(self.leader) && !is_alive(self.grandchild)
    }

    /// Waits for the group and its watchdog to go.
    fn await_gone(&self) {
        let all_gone = || self.is_gone() && !is_alive(self.watchdog);
        until("the group to go", || all_gone().then_some(()));
    }
}

fn a_holder_that_is_cut_off_ends_its_group_before_the_next_starts(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    let mut job = Job::start(rig, &format!("--ttl 5s --url {url}"));
    let mut next = job.successor(rig);
    proxy.link().silence(Direction::Both);
    job.holder.exits(76).saying("lost").saying(&rig.name);
    assert!(job.is_gone());
    assert!(rig.path("termed").exists());
    next.exits(0);
}

fn after_a_loss_we_exit_without_waiting_for_the_server(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    let (mut holder, _) = rig.holder(&format!("--ttl 24s --url {url}"));
    let command = rig.pid("holding");
    proxy.link().silence(Direction::Both);
    holder.exits(76);
    assert!(!is_alive(command));
    // TERM came a sixth of the ttl before the deadline, and a release would take longer than that.
    let key = ["EXISTS", &rig.name];
    let exists = crate::rig::block_on(rig.backend.server().redis(&key)).unwrap();
    assert_eq!(exists, "1", "we outstayed the lease");
}

fn a_killed_holder_loses_its_group_before_the_next_starts(rig: &Rig) {
    let job = Job::start(rig, "--ttl 5s");
    let mut next = job.successor(rig);
    send(Signal::KILL, job.holder.pid());
    next.exits(0);
    assert!(rig.path("termed").exists());
    job.await_gone();
}

fn a_stopped_holder_loses_its_group_before_the_next_starts(rig: &Rig) {
    let mut job = Job::start(rig, "--ttl 5s");
    let mut next = job.successor(rig);
    kill_process_group(job.holder.pid(), Signal::STOP).unwrap();
    next.exits(0);
    assert!(rig.path("termed").exists());
    send(Signal::CONT, job.holder.pid());
    job.holder.exits(76).saying("lost");
}

fn a_command_that_ends_in_time_keeps_its_status_under_a_stopped_holder(rig: &Rig) {
    let (mut holder, _) = rig.holder("--ttl 6s");
    send(Signal::STOP, holder.pid());
    rig.let_go();
    rig.run("", "true").exits(0);
    send(Signal::CONT, holder.pid());
    holder.exits(0).silently();
}

fn a_break_kills_the_group_without_a_grace(rig: &Rig) {
    let mut job = Job::start(rig, "--ttl 9s");
    rig.fencelock("break NAME").exits(0);
    job.holder.exits(76).saying("broken");
    assert!(job.is_gone());
    assert!(!rig.path("termed").exists());
}

fn a_break_that_only_the_release_notices_gives_76(rig: &Rig) {
    let (mut holder, _) = rig.holder("--ttl 100s");
    rig.fencelock("break NAME").exits(0);
    rig.let_go();
    holder.exits(76).saying("broken");
}

fn a_release_that_fails_keeps_the_commands_status(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    let (mut holder, _) = rig.holder(&format!("--ttl 100s --url {url}"));
    proxy.link().silence(Direction::Both);
    rig.let_go();
    holder.exits(0);
}

fn killing_the_holders_whole_group_spares_the_watchdog(rig: &Rig) {
    let job = Job::start(rig, "--ttl 5s");
    let mut next = job.successor(rig);
    kill_process_group(job.holder.pid(), Signal::KILL).unwrap();
    next.exits(0);
}

fn killing_by_name_would_spare_the_watchdog(rig: &Rig) {
    let job = Job::start(rig, "--ttl 5s");
    assert_eq!(ps("comm", job.holder.pid()), "fencelock");
    assert_eq!(ps("comm", job.watchdog), "lock-watchdog");
    assert_eq!(ps("args", job.watchdog), "lock-watchdog --as-lock-watchdog");
}

fn the_watchdog_survives_every_signal_but_kill(rig: &Rig) {
    let mut job = Job::start(rig, "--ttl 5s");
    for signal in [
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::PIPE,
        Signal::USR1,
        Signal::TSTP,
        Signal::STOP,
    ] {
        send(signal, job.watchdog);
    }
    let mut next = job.successor(rig);
    job.holder.assert_running();
    send(Signal::KILL, job.holder.pid());
    next.exits(0);
    assert!(rig.path("termed").exists());
}

fn a_killed_watchdog_takes_the_group_with_it_and_gives_70(rig: &Rig) {
    let mut job = Job::start(rig, "");
    let mut next = job.successor(rig);
    send(Signal::KILL, job.watchdog);
    job.holder.exits(70).saying("watchdog");
    next.exits(0);
}

fn the_command_dies_even_if_holder_and_watchdog_die_together(rig: &Rig) {
    let script = "echo $$ > leader; echo $PPID > watchdog; exec sleep 300";
    let holder = Process::start(&mut rig.run("", script));
    let (leader, watchdog) = (rig.pid("leader"), rig.pid("watchdog"));
    send(Signal::STOP, holder.pid());
    send(Signal::KILL, watchdog);
    send(Signal::KILL, holder.pid());
    until("the command to die", || (!is_alive(leader)).then_some(()));
}

fn a_holder_killed_at_any_point_of_its_start_leaves_nothing_running(rig: &Rig) {
    // Every process of a run inherits descriptor 9, so its pipe closes when the last has gone.
    let script = r#"exec fencelock run "$NAME$$" -- sh -c 'echo >> started; exec sleep 300' 9>&0"#;
    let mut delay = Duration::from_millis(1);
    while rig.lines("started").len() < 3 {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let holder = Process::start(rig.shell(script).stdin(writer));
        std::thread::sleep(delay);
        drop(holder);
        let closed = std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
        until("all its processes to go", || {
            closed.is_finished().then_some(())
        });
        delay = delay.mul_f64(1.15);
        assert!(delay.as_secs() < 10, "the command never starts");
    }
}

fn a_healthy_holder_outlasts_two_ttls(rig: &Rig) {
    rig.run("--ttl 5s", "sleep 11").exits(0).silently();
}

fn one_lost_renewal_ends_no_command(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    let (mut holder, _) = rig.holder(&format!("--ttl 9s --url {url}"));
    proxy.link().drop_reply(0);
    rig.run("-w 10", "true").exits(75);
    assert_eq!(proxy.link().traffic().dropped_replies, 1);
    rig.let_go();
    holder.exits(0).silently();
}
