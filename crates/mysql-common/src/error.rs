//! Turns the driver's errors into fencelock's kinds, each with its remedy.

use std::error::Error as _;
use std::io;

use fencelock_core::{Error, ErrorKind};
use sqlx::mysql::MySqlDatabaseError;

pub(crate) const NULL_KEY: u16 = 1048;
/// The server's number for an insert that met its key.
pub const DUPLICATE_KEY: u16 = 1062;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(crate) const DEADLOCK: u16 = 1213;
/// Another transaction, a schema change or a `GRANT` was in the way, and the server is well.
const CONTENTION: [u16; 8] = [
    LOCK_WAIT_TIMEOUT,
    DEADLOCK,
    1412,
    1969,
    3024,
    3101,
    3547,
    3572,
];

pub(crate) fn from_driver(error: sqlx::Error) -> Error {
    let (kind, remedy) = classify(&error);
    described("", error, kind, remedy)
}

pub(crate) fn from_login(error: sqlx::Error, address: &str, over_tcp: bool) -> Error {
    let (kind, remedy) = match &error {
        // Other than a socket, the only files are those of TLS.
        sqlx::Error::Io(cause) if over_tcp && cause.kind() == io::ErrorKind::NotFound => (
            ErrorKind::Misconfigured,
            "check the files of ssl-ca, ssl-cert and ssl-key",
        ),
        // rustls reports a refused certificate through the stream.
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => tls(),
        error => classify(error),
    };
    described(
        &format!("cannot connect to {address}: "),
        error,
        kind,
        remedy,
    )
}

fn classify(error: &sqlx::Error) -> (ErrorKind, &'static str) {
    match error {
        sqlx::Error::Database(_) => from_number(driver_number(error).unwrap_or_default()),
        sqlx::Error::Tls(_) => tls(),
        sqlx::Error::Io(_) | sqlx::Error::Protocol(_) => (
            ErrorKind::Unreachable,
            "check that MySQL is up and can be reached at that address",
        ),
        sqlx::Error::Configuration(_) => (ErrorKind::Misconfigured, "check the connection options"),
        _ => (ErrorKind::Other, "check the server's log"),
    }
}

/// For a statement on a table of the user's, where no remedy is about the lock tables.
pub(crate) fn from_users_statement(error: sqlx::Error) -> Error {
    let (kind, remedy) = match driver_number(&error) {
        Some(1054 | 1146) => (
            ErrorKind::Misconfigured,
            "check the names given to the fence",
        ),
        Some(1264) => (
            ErrorKind::Misconfigured,
            "widen it; a fence must be a BIGINT",
        ),
        Some(1142 | 1143) => (
            ErrorKind::PermissionDenied,
            "grant SELECT and UPDATE on the table",
        ),
        // Not transient: a statement repeated now would run outside the user's transaction.
        Some(DEADLOCK) => (
            ErrorKind::Other,
            "the whole transaction was rolled back, so start it again",
        ),
        Some(LOCK_WAIT_TIMEOUT) => (
            ErrorKind::Unreachable,
            "look for a long transaction on the row",
        ),
        None if matches!(error, sqlx::Error::ColumnDecode { .. }) => {
            (ErrorKind::InvalidInput, "read it as another type")
        }
        _ => return from_driver(error),
    };
    described("", error, kind, remedy)
}

fn described(prefix: &str, error: sqlx::Error, kind: ErrorKind, remedy: &str) -> Error {
    let cause = match &error {
        sqlx::Error::Database(cause) => format!("MySQL error {cause}"),
        sqlx::Error::Io(cause) => format!("the connection to MySQL failed: {cause}"),
        other => other.to_string(),
    };
    Error::new(kind, format!("{prefix}{cause}; {remedy}")).with_source(error)
}

fn tls() -> (ErrorKind, &'static str) {
    (
        ErrorKind::Misconfigured,
        "check ssl-mode, ssl-ca and the name in the server's certificate",
    )
}

fn from_number(number: u16) -> (ErrorKind, &'static str) {
    match number {
        1040 | 1135 | 1203 | 1226 => (
            ErrorKind::OutOfConnections,
            "raise the server's or the account's limit, or lower max-connections",
        ),
        1045 | 1130 | 1251 | 1698 | 1820 | 1862 | 3118 | 4151 => (
            ErrorKind::Unauthenticated,
            "check the user, the password and the hosts that the account allows",
        ),
        1044 => (
            ErrorKind::PermissionDenied,
            "check that the database exists, and grant this account rights on it",
        ),
        1095 => (
            ErrorKind::PermissionDenied,
            "use the holder's account, or one that may kill other accounts' connections",
        ),
        1142 | 1143 | 1227 => (
            ErrorKind::PermissionDenied,
            "grant SELECT, INSERT, UPDATE and DELETE on the lock tables, and either grant CREATE \
             or make them from the output of `fencelock schema`",
        ),
        1046 | 1049 | 1102 => (
            ErrorKind::Misconfigured,
            "create the database, or name another",
        ),
        1153 => (ErrorKind::Misconfigured, "raise max_allowed_packet to 4M"),
        1665 => (
            ErrorKind::Misconfigured,
            "set binlog_format to ROW or MIXED",
        ),
        3159 => (ErrorKind::Misconfigured, "connect with ssl-mode=required"),
        1015 | 1036 | 1290 | 1792 | 1836 | 1874 | 3989 => {
            (ErrorKind::ReadOnly, "connect to the primary")
        }
        // The next connection makes the table again, or upgrades it.
        1054 | 1146 => (
            ErrorKind::Unreachable,
            "a lock table was dropped or replaced while in use",
        ),
        // Shutdown, a killed statement or session, a broken link, or a proxy without a server.
        1047
        | 1053
        | 1152
        | 1154..=1161
        | 1180
        | 1184
        | 1317
        | 1927
        | 2002
        | 2003
        | 2006
        | 2013
        | 3032
        | 3100
        | 3169
        | 1598
        | 4031
        | 9001 => (ErrorKind::Unreachable, "check that the server is up"),
        _ if CONTENTION.contains(&number) => (
            ErrorKind::Unreachable,
            "look for a long transaction or a schema change on the lock tables",
        ),
        _ => (ErrorKind::Other, "check the server's log"),
    }
}

fn driver_number(error: &sqlx::Error) -> Option<u16> {
    let error = error.as_database_error()?;
    Some(error.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

/// The server's error number, if the server raised this error.
pub fn error_number(error: &Error) -> Option<u16> {
    driver_number(error.source()?.downcast_ref()?)
}

/// Whether a statement gave way to another transaction, or ran out of its time.
pub fn is_contention(error: &Error) -> bool {
    error_number(error).is_some_and(|number| CONTENTION.contains(&number))
}

pub(crate) fn read_only() -> Error {
    Error::new(
        ErrorKind::ReadOnly,
        "the MySQL server is read-only, as a replica is; connect to the primary",
    )
}
