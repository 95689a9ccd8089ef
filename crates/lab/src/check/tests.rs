use super::{Rule, check};
use crate::fault::Fault;
use crate::history::Role::{self, All, Job, Leader, Mutex, Permit, Reader, Writer};
use crate::history::{Event, Header, History, Record};

const TTL: u64 = 2_000;
const JOB: Role = Job(1_000_000, 50_000);

/// A history under construction, in milliseconds. Only a crash may pause its grants.
#[derive(Default)]
struct Story(Vec<Record>);

impl Story {
    fn event(mut self, at: u64, worker: Option<usize>, event: Event) -> Self {
        let at = at * 1_000;
        self.0.push(Record { at, worker, event });
        self
    }

    /// A guard that is returned at `at` and never reports that it is held.
    fn grant(self, worker: usize, role: Role, tokens: &[(&str, u64)], asked: u64, at: u64) -> Self {
        let event = Event::Granted {
            hold: self.0.len() as u64,
            role,
            tokens: tokens.iter().map(|&(n, t)| (n.into(), t)).collect(),
            asked: asked * 1_000,
            ttl: TTL * 1_000,
        };
        self.event(at, Some(worker), event)
    }

    /// The guard just granted is held until `at`.
    fn until(self, at: u64) -> Self {
        let (hold, worker) = (self.0.len() as u64 - 1, self.0.last().unwrap().worker);
        self.event(at, worker, Event::Held { hold })
    }

    fn hold(self, worker: usize, role: Role, token: u64, from: u64, to: u64) -> Self {
        self.grant(worker, role, &[("a", token)], from - 1, from)
            .until(to)
    }

    fn fault(self, fault: Fault, worker: Option<usize>, from: u64, to: u64) -> Self {
        self.event(from, worker, Event::Injected { fault }).event(
            to,
            worker,
            Event::Healed { fault },
        )
    }

    fn write(self, at: u64, value: u64) -> Self {
        let name = "a".into();
        self.event(at, Some(0), Event::Wrote { name, value })
    }

    /// Gives workers 0 and 1 a grant, so that the story does not end in a stall.
    fn resumed(self) -> Self {
        self.hold(0, Mutex, 1_000, 20_000, 20_001)
            .hold(1, Mutex, 1_001, 20_002, 20_003)
    }

    fn history(self) -> History {
        let header = Header {
            pausing: vec![Fault::Crash],
            ..Header::default()
        };
        History::new(header, self.0)
    }

    #[track_caller]
    fn breaks(self, expected: &[Rule]) {
        let verdict = check(&self.history());
        let mut broken: Vec<_> = verdict.violations.iter().map(|v| v.rule).collect();
        broken.dedup();
        assert_eq!(broken, expected, "{verdict:#?}");
    }
}

fn story() -> Story {
    Story::default()
}

/// Worker 0 holds from 1 s until `told`; worker 1 is granted the same name at 3 s.
fn overlap_until(told: u64) -> Story {
    story()
        .hold(0, Mutex, 1, 1_000, told)
        .hold(1, Mutex, 2, 3_000, 3_100)
        .resumed()
}

#[test]
fn holds_in_turn_pass() {
    story()
        .hold(0, Mutex, 1, 10, 20)
        .write(19, 1)
        .hold(1, Mutex, 5, 20, 30)
        .write(29, 2)
        .breaks(&[]);
}

#[test]
fn any_overlap_with_an_exclusive_holder_is_rejected() {
    let pairs = [
        (Mutex, Mutex),
        (Leader, Leader),
        (Writer, Reader),
        (Reader, Writer),
        (Permit(3), Mutex),
    ];
    for (first, second) in pairs {
        story()
            .hold(0, first, 1, 10, 21)
            .hold(1, second, 2, 20, 30)
            .breaks(&[Rule::Exclusion]);
    }
}

#[test]
fn two_tasks_of_one_worker_may_not_overlap() {
    story()
        .hold(0, Mutex, 1, 10, 21)
        .hold(0, Mutex, 2, 20, 30)
        .breaks(&[Rule::Exclusion]);
}

#[test]
fn a_long_reader_is_remembered_past_a_short_one() {
    story()
        .hold(0, Reader, 1, 10, 100)
        .hold(1, Reader, 2, 20, 30)
        .hold(2, Writer, 3, 50, 60)
        .breaks(&[Rule::Exclusion]);
}

#[test]
fn each_name_of_a_guard_on_several_is_checked() {
    story()
        .grant(0, All, &[("b", 7), ("a", 1)], 0, 10)
        .until(30)
        .hold(1, Mutex, 2, 20, 25)
        .breaks(&[Rule::Exclusion]);
}

#[test]
fn permits_overlap_up_to_their_number() {
    let holders = |count| (0..count).fold(story(), |s, n| s.hold(0, Permit(3), 9 - n, 10 + n, 50));
    holders(3).breaks(&[]);
    holders(4).breaks(&[Rule::Exclusion]);
}

#[test]
fn an_operators_break_excuses_an_overlap() {
    let story = overlap_until(3_500).fault(Fault::Break, Some(0), 2_000, 2_500);
    let verdict = check(&story.history());
    assert!(verdict.violations.is_empty(), "{verdict:#?}");
    assert_eq!(verdict.excused_overlaps, 1);
}

#[test]
fn no_other_fault_excuses_an_overlap() {
    let faults = [
        (Fault::FreezeWorker, Some(0), 2_000, 2_500),
        (Fault::KillConnections, Some(0), 2_000, 2_500),
        (Fault::Crash, None, 2_000, 2_500),
        (Fault::ManualFailover, None, 2_000, 3_050),
        (Fault::Break, Some(1), 2_000, 3_050),
        (Fault::Break, Some(0), 100, 900),
        (Fault::Break, Some(0), 3_050, 3_200),
    ];
    for (fault, worker, from, to) in faults {
        overlap_until(3_500)
            .fault(fault, worker, from, to)
            .breaks(&[Rule::Exclusion]);
    }
}

#[test]
fn a_break_early_in_a_long_wait_excuses_nothing() {
    story()
        .fault(Fault::Break, Some(0), 100, 200)
        .grant(0, Mutex, &[("a", 1)], 0, 5_000)
        .until(5_500)
        .hold(1, Mutex, 2, 5_100, 5_200)
        .breaks(&[Rule::Exclusion]);
}

#[test]
fn a_robbed_holder_must_be_told_within_its_ttl() {
    overlap_until(2_500 + TTL + 1)
        .fault(Fault::Break, Some(0), 2_000, 2_500)
        .breaks(&[Rule::ToldInTime]);
    // The successor's hold is short and began during the fault, but it is not the one robbed.
    overlap_until(3_000 + TTL + 1)
        .fault(Fault::Break, Some(0), 2_000, 4_000)
        .breaks(&[Rule::ToldInTime]);
}

#[test]
fn a_token_that_repeats_or_falls_is_rejected_whatever_the_fault() {
    for (role, token) in [(Mutex, 5), (Mutex, 4), (Reader, 4)] {
        story()
            .hold(0, Mutex, 5, 10, 20)
            .fault(Fault::Crash, None, 30, 60)
            .hold(1, role, token, 50, 55)
            .resumed()
            .breaks(&[Rule::Tokens]);
    }
}

#[test]
fn tokens_rise_in_order_of_grant_among_waiters() {
    story()
        .grant(0, Mutex, &[("a", 2)], 0, 10)
        .until(20)
        .grant(1, Mutex, &[("a", 1)], 0, 30)
        .until(40)
        .breaks(&[Rule::Tokens]);
}

#[test]
fn a_writer_outranks_every_earlier_reader() {
    let readers = || {
        story()
            .hold(0, Reader, 9, 10, 20)
            .hold(1, Reader, 3, 15, 25)
    };
    readers().hold(2, Writer, 10, 30, 40).breaks(&[]);
    readers().hold(2, Writer, 8, 30, 40).breaks(&[Rule::Tokens]);
}

#[test]
fn a_guard_seen_only_after_it_expired_may_have_an_older_token_but_not_the_same() {
    let late = |token| {
        story()
            .hold(1, Mutex, 2, 3_000, 3_100)
            .grant(0, Mutex, &[("a", token)], 10, 4_000)
    };
    late(1).breaks(&[]);
    late(2).breaks(&[Rule::Tokens]);
}

#[test]
fn a_lost_update_is_rejected() {
    story()
        .write(1, 1)
        .write(2, 2)
        .write(3, 2)
        .breaks(&[Rule::Updates]);
}

#[test]
fn a_job_runs_once_per_period() {
    let runs = |first, second| {
        story()
            .hold(0, JOB, 1, first, first + 5)
            .hold(1, JOB, 2, second, second + 5)
    };
    runs(100, 1_100).breaks(&[]);
    runs(100, 900).breaks(&[Rule::OncePerPeriod]);
    // A call within the tolerance counts for the next period.
    runs(100, 970).breaks(&[]);
    runs(970, 1_500).breaks(&[Rule::OncePerPeriod]);
    runs(100, 900)
        .fault(Fault::Crash, None, 300, 400)
        .resumed()
        .breaks(&[Rule::OncePerPeriod]);
}

#[test]
fn a_name_or_a_worker_that_never_resumes_is_rejected() {
    let before = |worker, name| {
        story()
            .grant(worker, Mutex, &[(name, 1)], 0, 10)
            .fault(Fault::CutLink, Some(0), 100, 200)
            .resumed()
    };
    before(0, "a").breaks(&[]);
    before(0, "b").breaks(&[Rule::Progress]);
    before(2, "a").breaks(&[Rule::Progress]);
}

#[test]
fn only_time_free_of_faults_counts_towards_a_stall() {
    let slow = || {
        story()
            .fault(Fault::CutLink, Some(0), 100, 200)
            .hold(0, Mutex, 1, 40_000, 40_001)
    };
    slow().breaks(&[Rule::Progress]);
    slow()
        .fault(Fault::Restart, None, 1_000, 30_000)
        .breaks(&[]);
}

#[test]
fn a_pause_of_35_seconds_is_allowed_only_after_a_fault_that_may_lose_data() {
    let first_grant = |fault, at| {
        story()
            .fault(fault, None, 100, 200)
            .hold(0, Mutex, 1, at, at + 1)
    };
    first_grant(Fault::Crash, 65_000).breaks(&[]);
    first_grant(Fault::Crash, 66_000).breaks(&[Rule::Progress]);
    first_grant(Fault::Restart, 31_000).breaks(&[Rule::Progress]);
}

#[test]
fn leftovers_broken_workers_and_strange_errors_are_rejected() {
    let failed = |expected| Event::Failed {
        expected,
        error: "an error".into(),
    };
    let only = |event| story().event(1, Some(0), event);
    only(Event::LeftHeld { name: "a".into() }).breaks(&[Rule::Leftovers]);
    only(Event::Broke { how: "died".into() }).breaks(&[Rule::Errors]);
    only(failed(false)).breaks(&[Rule::Errors]);
    only(failed(true)).breaks(&[]);
}

#[test]
fn a_history_survives_its_file() {
    let history = overlap_until(3_500)
        .fault(Fault::Crash, None, 1, 2)
        .history();
    let file = tempfile::NamedTempFile::new().unwrap();
    history.save(file.path()).unwrap();
    assert_eq!(History::load(file.path()).unwrap(), history);
}
