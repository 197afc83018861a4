//! How much this process logs, which may change while it runs.

use std::sync::atomic::{AtomicU8, Ordering};

use tracing::{Level, Metadata};

use crate::model::LogLevel;

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);

pub fn set(level: LogLevel) {
    if LEVEL.swap(level as u8, Ordering::Relaxed) != level as u8 {
        tracing::callsite::rebuild_interest_cache();
    }
}

/// Libraries are heard only at the usual level, as their details would drown rota's.
pub fn admits(line: &Metadata) -> bool {
    let needed = match *line.level() {
        // openraft tells of every message. What an administrator needs of that, rota says in its own words.
        _ if line.target().starts_with("openraft") => return false,
        Level::ERROR | Level::WARN => LogLevel::Error,
        Level::INFO => LogLevel::Info,
        _ if !line.target().starts_with("rota") => return false,
        Level::DEBUG => LogLevel::Debug,
        Level::TRACE => LogLevel::Trace,
    };
    LEVEL.load(Ordering::Relaxed) >= needed as u8
}
