//! What a command asks of the host that it runs on: the time, its name and its users.

use std::time::SystemTime;

use nix::unistd::{User, gethostname, getuid};

use crate::model::{Name, Timestamp};

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// With any domain.
pub fn name() -> Name {
    gethostname().unwrap_or_default().to_string_lossy().into()
}

/// Whether a host name of the configuration means this host. Domains are not compared.
pub fn is_here(other: &str) -> bool {
    other == "localhost" || other.split('.').next() == name().split('.').next()
}

pub fn user(name: &str) -> Option<User> {
    User::from_name(name).ok().flatten()
}

/// The number itself, for a user who has no name here.
pub fn user_name(uid: u32) -> Name {
    User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name).into()
}

/// The caller, as a filter of jobs names users.
pub fn own_uid() -> Name {
    getuid().to_string().into()
}
