//! How much a daemon logs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogLevel {
    Error,
    #[default]
    Info,
    /// Also each request, with who made it.
    Debug,
    /// Also each order to a node, and each report.
    Trace,
}

impl LogLevel {
    /// Slurm's words, in the order of its numbers for them.
    pub const WORDS: [(&str, Self); 10] = [
        ("quiet", Self::Error),
        ("fatal", Self::Error),
        ("error", Self::Error),
        ("info", Self::Info),
        ("verbose", Self::Info),
        ("debug", Self::Debug),
        ("debug2", Self::Trace),
        ("debug3", Self::Trace),
        ("debug4", Self::Trace),
        ("debug5", Self::Trace),
    ];

    pub fn parse(text: &str) -> Option<Self> {
        let named = Self::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        named.or_else(|| Self::WORDS.get(text.parse::<usize>().ok()?)).map(|(_, level)| *level)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Info => "info",
            Self::Debug => "debug",
            Self::Trace => "debug2",
        }
    }
}
