//! The one thing that the library prints: a warning when it falls back to the interpreter.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static SHOWS_WARNINGS: AtomicBool = AtomicBool::new(true);

/// How grave a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TfLogLevel {
    /// Progress.
    Info,
    /// Something that works, but perhaps not as intended.
    Warning,
    /// A failure.
    Error,
    /// A failure that ends the process.
    Fatal,
}

/// Hides messages below a level. The only one is the warning of [`PjRtClient::auto`](crate::PjRtClient::auto).
pub fn set_min_log_level(log_level: TfLogLevel) {
    SHOWS_WARNINGS.store(log_level <= TfLogLevel::Warning, Ordering::Relaxed);
}

/// The same as [`set_min_log_level`].
pub fn set_tf_min_log_level(log_level: TfLogLevel) {
    set_min_log_level(log_level);
}

pub(crate) fn warn(message: std::fmt::Arguments) {
    if SHOWS_WARNINGS.load(Ordering::Relaxed) {
        let _ = writeln!(std::io::stderr(), "warning: {message}");
    }
}
