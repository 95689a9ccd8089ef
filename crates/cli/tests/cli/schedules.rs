//! `fencelock cron` and `fencelock jobs`.

use std::process::Command;

use fencelock::postgres::sqlx::{self, Connection, PgConnection};
use rustix::process::Signal;
use serde_json::Value;

use crate::once_per::{DAY, daily};
use crate::rig::{
    ALL, Backend, Exits, Process, REDIS, Rig, block_on, is_alive, ps, send, trials, until,
};

trials! {
    ALL => [three_hosts_that_are_killed_in_turn_never_run_an_instant_twice],
    REDIS => [
        next_prints_the_occurrences_and_asks_no_server,
        a_wrong_schedule_or_program_is_refused_before_any_server_is_asked,
        term_ends_it_after_the_run_in_progress_and_a_second_is_passed_on,
        it_goes_on_after_a_failure_and_a_loss_which_ends_the_command,
        it_waits_for_a_server_that_is_down,
        a_command_dies_with_it,
        jobs_shows_a_run_and_check_fails_for_a_failed_or_unknown_job,
    ],
    [Backend::Postgres] => [term_waits_for_a_slow_server_that_is_spending_an_occurrence],
    REDIS.into_iter().filter(|_| cfg!(target_os = "linux")) => [
        it_reaps_daemons_and_outlives_an_upgrade_of_its_own_file,
    ],
}

const EVERY_SECOND: &str = "* * * * * *";
const WAIT: &str = "echo $$ >> pid; until [ -e go ]; do sleep 0.1; done; echo done > done";

fn cron(rig: &Rig, options: &str, script: &str) -> Command {
    let mut command = rig.fencelock(&format!("cron {options} NAME"));
    command.args([EVERY_SECOND, "--", "sh", "-c", script]);
    command
}

fn until_lines(rig: &Rig, file: &str, count: usize) {
    until(file, || (rig.lines(file).len() >= count).then_some(()));
}

fn job(rig: &Rig) -> Value {
    rig.fencelock("jobs --json NAME").exits(0).json()[0].clone()
}

fn three_hosts_that_are_killed_in_turn_never_run_an_instant_twice(rig: &Rig) {
    let script = "echo $FENCELOCK_SCHEDULED_FOR >> runs; sleep 0.3";
    let start = |host| Process::start(&mut cron(rig, &format!("--ttl 4s --label {host}"), script));
    let mut hosts = [0, 1, 2].map(start);
    for turn in 0..6 {
        until_lines(rig, "runs", rig.lines("runs").len() + 2);
        // Every other time it is the one in the middle of a run.
        let holder = job(rig)["last_run"]["holder"].as_str().unwrap().parse();
        let host = if turn % 2 == 0 {
            turn / 2
        } else {
            holder.unwrap()
        };
        hosts[host].assert_running();
        send(Signal::KILL, hosts[host].pid());
        hosts[host] = start(host);
    }
    until_lines(rig, "runs", rig.lines("runs").len() + 2);
    let runs = rig.lines("runs");
    assert!(runs.is_sorted_by(|run, next| run < next), "{runs:?}");
    assert!(runs.iter().all(|run| run.len() == 20 && run.ends_with('Z')));
}

fn next_prints_the_occurrences_and_asks_no_server(rig: &Rig) {
    for from in ["2027-03-27T00:00:00Z", "2027-03-27 01:00+01:00"] {
        let mut next = rig.offline("cron --tz europe/berlin --next 3 report");
        next.args(["30 2 * * *", "--from", from]);
        next.env("TZDIR", "/nonexistent").env("TZ", "Asia/Tokyo");
        let expected = "2027-03-27T01:30:00Z\n2027-03-28T01:00:00Z\n2027-03-29T00:30:00Z";
        next.exits(0).printing(expected);
    }
    let mut in_utc = rig.offline("cron --next 1 --from 2027-03-27T12:00:00Z report @daily");
    in_utc.env("TZ", "Asia/Tokyo");
    in_utc.exits(0).printing("2027-03-28T00:00:00Z");
}

fn a_wrong_schedule_or_program_is_refused_before_any_server_is_asked(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    proxy.link().refuse();
    for (words, status, cause) in [
        ("NAME @sometimes -- true", 2, "is not a schedule"),
        ("--tz CST NAME @daily -- true", 2, "abbreviation"),
        ("--deadline 0 NAME @daily -- true", 2, "deadline"),
        ("NAME 30 2 1 1 1 -- true", 2, "in quotes"),
        ("NAME @daily", 2, "<COMMAND>"),
        ("--next 1 --from 2027-03-27 NAME @daily", 2, "an offset"),
        ("NAME @daily -- ./missing", 127, "missing"),
    ] {
        let mut cron = rig.offline(&format!("cron --url {url} {words}"));
        cron.exits(status).saying(cause);
    }
}

fn term_ends_it_after_the_run_in_progress_and_a_second_is_passed_on(rig: &Rig) {
    let mut host = Process::start(&mut cron(rig, "", WAIT));
    let command = rig.pid("pid");
    until("the command to be ended", || {
        send(Signal::TERM, host.pid());
        (!is_alive(command)).then_some(())
    });
    host.exits(0).saying("failed with status 143");

    let mut host = Process::start(&mut cron(rig, "", WAIT));
    until_lines(rig, "pid", 2);
    send(Signal::TERM, host.pid());
    rig.run("-w 1", "true").exits(75);
    rig.let_go();
    host.exits(0);
    assert_eq!((rig.lines("done").len(), rig.lines("pid").len()), (1, 2));
    assert_eq!(job(rig)["last_run"]["outcome"], "succeeded");
    rig.assert_free();
}

/// A lock on the job's row holds up the write that spends an occurrence, and no other request.
fn term_waits_for_a_slow_server_that_is_spending_an_occurrence(rig: &Rig) {
    const LOCK_ROW: &str = "SELECT FROM fencelock_markers WHERE name = $1 FOR UPDATE";
    const HELD_UP: &str = "SELECT virtualtransaction FROM pg_locks
        WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))";
    let mut host = Process::start(&mut cron(rig, "", "echo $FENCELOCK_SCHEDULED_FOR >> runs"));
    let mut db = block_on(PgConnection::connect(&rig.url())).unwrap();
    until_lines(rig, "runs", 1);
    until("a moment between two runs", || {
        block_on(sqlx::raw_sql("ROLLBACK; BEGIN").execute(&mut db)).unwrap();
        block_on(
            sqlx::query(LOCK_ROW)
                .bind(rig.name.as_bytes())
                .execute(&mut db),
        )
        .unwrap();
        (job(rig)["last_run"]["outcome"] == "succeeded").then_some(())
    });
    let runs_before = rig.lines("runs").len();
    let mut held_up =
        || -> Vec<String> { block_on(sqlx::query_scalar(HELD_UP).fetch_all(&mut db)).unwrap() };
    let first = until("the write to be held up", || held_up().pop());

    send(Signal::TERM, host.pid());
    until("the write to time out and be repeated", || {
        host.assert_running();
        held_up().into_iter().find(|write| *write != first)
    });
    block_on(db.close()).unwrap();
    host.exits(0);
    let (runs, last) = (rig.lines("runs"), &job(rig)["last_run"]);
    assert_eq!(runs.len(), runs_before + 1);
    assert_eq!(last["scheduled_for"], runs[runs_before]);
    assert_eq!(last["outcome"], "succeeded");
    rig.assert_free();
}

fn it_goes_on_after_a_failure_and_a_loss_which_ends_the_command(rig: &Rig) {
    let script = format!("[ -e failed ] || {{ touch failed; exit 3; }}; {WAIT}");
    let mut host = Process::start(&mut cron(rig, "--ttl 6s", &script));
    let command = rig.pid("pid");
    rig.fencelock("break NAME").exits(0);
    until_lines(rig, "pid", 2);
    assert!(!is_alive(command));
    rig.let_go();
    send(Signal::TERM, host.pid());
    let ended = host.exits(0).saying("failed with status 3");
    ended.saying("the command was ended");
}

fn it_waits_for_a_server_that_is_down(rig: &Rig) {
    let (proxy, url) = rig.backend.proxied();
    proxy.link().refuse();
    let mut host = Process::start(&mut cron(rig, &format!("--url {url}"), "echo >> runs"));
    let has_said = |text: &str| until(text, || host.stderr().contains(text).then_some(()));
    has_said("waiting for the server");
    proxy.link().heal();
    until_lines(rig, "runs", 1);
    proxy.link().refuse();
    proxy.link().reset();
    has_said("the job cannot start");
    proxy.link().heal();
    has_said("the job has missed runs");
    send(Signal::INT, host.pid());
    host.exits(130);
}

fn a_command_dies_with_it(rig: &Rig) {
    let host = Process::start(&mut cron(rig, "--ttl 4s", WAIT));
    let command = rig.pid("pid");
    send(Signal::KILL, host.pid());
    let _successor = rig.holder("");
    assert!(!is_alive(command));
    assert_eq!(job(rig)["last_run"]["outcome"], "interrupted");
}

fn jobs_shows_a_run_and_check_fails_for_a_failed_or_unknown_job(rig: &Rig) {
    let options = daily(DAY / 2) + " --retry-failed --label web-1";
    rig.fencelock("jobs --check NAME")
        .exits(1)
        .saying("is unknown");
    rig.run(&options, "exit 3").exits(3);
    rig.fencelock("jobs --check NAME").exits(1).saying("failed");
    rig.fencelock("jobs NAME").exits(0);
    rig.run(&options, "echo $FENCELOCK_SCHEDULED_FOR > period")
        .exits(0);
    rig.shell("fencelock jobs --check $NAME > table").exits(0);
    let (table, job) = (rig.lines("table"), job(rig));
    for cell in [&rig.name, "every 1day", "succeeded", "web-1"] {
        assert!(table[1].contains(cell), "{table:?}");
    }
    assert_eq!(job["last_run"]["scheduled_for"], rig.line("period"));
    assert!(job["overdue"] == false && job["last_run"]["attempt"] == 2);
    rig.fencelock("jobs --forget NAME").exits(0).silently();
    rig.fencelock("jobs --check NAME").exits(1);
}

fn it_reaps_daemons_and_outlives_an_upgrade_of_its_own_file(rig: &Rig) {
    rig.shell(r#"cp "$(command -v fencelock)" copy"#).exits(0);
    let daemon =
        "setsid sh -c 'echo $$ >> daemon; sleep 0.5' & sleep 0.2; rm -f copy; echo >> runs";
    let mut start = rig.shell(r#"exec ./copy cron $NAME "$0" -- sh -c "$1""#);
    let mut host = Process::start(start.args([EVERY_SECOND, daemon]));
    let first = rig.pid("daemon");
    until_lines(rig, "runs", 3);
    until("the daemon to be reaped", || {
        ps("stat", first).is_empty().then_some(())
    });
    send(Signal::TERM, host.pid());
    host.exits(0);
}
