//! The Lua scripts. Redis has no `require`, so each script is sent with the parts that it names,
//! and with a `require` that finds them.

use std::sync::LazyLock;

use fencelock_core::backend::kit::{FULL_PAUSE, TOKEN_LEAD};

use crate::client::Script;

/// A script from its flags, its file and its parts, each after those that it requires.
macro_rules! script {
    ($flags:expr, $file:literal $(, $part:literal)*) => {
        Script::new(header($flags) + concat!(
            $("parts.", $part, " = (function()\n", include_str!(concat!("parts/", $part, ".lua")), "end)()\n",)*
            include_str!($file),
        ))
    };
}

/// Locks work on a server that is out of memory, and the state key is in a slot of its own.
const FLAGS: &str = "allow-oom,allow-cross-slot-keys";

// Each of these serves any number of calls. One that it cannot decide changes nothing for its lock
// and is answered `contended`; its client then runs `queue.lua`. In the first two, which every lock
// runs, an allocation counts: they define no function, and copy a table to get one of its size.
pub(super) static TAKE: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "uncontended/take.lua", "prelude").merging(6));
pub(super) static RELEASE: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "uncontended/release.lua").merging(2));
pub(super) static RENEW: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "uncontended/renew.lua", "prelude").merging(3));
pub(super) static RECLAIM: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "uncontended/reclaim.lua", "prelude").merging(5));

#[rustfmt::skip]
pub(super) static QUEUE: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "queue.lua", "prelude", "name", "sharers", "holders", "waiters"));
pub(super) static STATUS: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "status.lua", "prelude", "name", "sharers", "holders"));
pub(super) static FOREIGN: LazyLock<Script> = LazyLock::new(|| script!(FLAGS, "foreign.lua"));
pub(super) static RAISE_TOKENS: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "raise_tokens.lua", "prelude", "name"));
pub(super) static RENEW_SHARED: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "renew_shared.lua", "prelude"));
pub(super) static MARKER: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "marker.lua", "prelude"));
pub(super) static JOBS: LazyLock<Script> = LazyLock::new(|| script!(FLAGS, "jobs.lua", "prelude"));
pub(super) static READ_RECORD: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "read_record.lua", "prelude", "commands"));
pub(super) static REPLACE_RECORD: LazyLock<Script> =
    LazyLock::new(|| script!(FLAGS, "replace_record.lua", "prelude"));
pub(super) static FENCE: LazyLock<Script> =
    LazyLock::new(|| script!("allow-cross-slot-keys", "fence.lua", "prelude"));
pub(super) static RIGHTS: LazyLock<Script> =
    LazyLock::new(|| script!("no-writes", "rights.lua", "commands"));

/// Also gives the part `core`, which has the core's constants.
fn header(flags: &str) -> String {
    let (lead, pause) = (TOKEN_LEAD.as_micros(), FULL_PAUSE.as_millis());
    format!(
        "#!lua flags={flags}
local parts = {{ core = {{ TOKEN_LEAD_US = {lead}, FULL_PAUSE_MS = {pause} }} }}
local function require(name) return parts[name] end
"
    )
}
