//! The parts that the statements are written with.

use std::fmt;

/// The server's clock, in microseconds since 1970. `now()` would be the transaction's start.
pub(crate) const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// How many microseconds a lease has left.
pub(crate) const TIME_LEFT: &str =
    "(date_part('epoch', expires_at - clock_timestamp()) * 1000000)::bigint";

/// It is true on a standby too.
pub(crate) const READ_ONLY: &str = "current_setting('transaction_read_only')::bool";

/// The channel on which waiters are woken. A notification has an owner in hex, and its row's token and
/// serial.
pub(crate) const CHANNEL: &str = "fencelock";

/// Bytes as a literal that no setting or encoding can reinterpret.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<T>(pub(crate) T);

impl<T: AsRef<[u8]>> fmt::Display for Bytes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r"E'\\x{}'::bytea", hex::encode(&self.0))
    }
}
