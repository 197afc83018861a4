//! The environment variables with which a process is started.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use crate::model::Bytes;

/// The kernel refuses to start a program with a variable this long.
const TOO_LONG: usize = 128 << 10;

#[derive(Clone, Debug, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// From `NAME=value` each.
    pub fn parse<'a>(variables: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let split = |variable: &[u8]| {
            let equals =
                variable.iter().position(|byte| *byte == b'=').filter(|at| *at > 0 && !variable.contains(&0))?;
            Some((OsStr::from_bytes(&variable[..equals]).into(), OsStr::from_bytes(&variable[equals + 1..]).into()))
        };
        Self(variables.into_iter().filter_map(split).collect())
    }

    pub fn of_context(variables: &[Bytes]) -> Self {
        Self::parse(variables.iter().map(|variable| variable.as_slice()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    /// `NAME=value` each, with a zero byte after it.
    pub fn block(&self) -> Vec<u8> {
        let parts = self.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        Vec::from_iter(parts).concat()
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// A value that no process could be started with is left out, so that a job's name cannot fail a prolog.
    pub fn set_os(&mut self, name: &str, value: impl Into<OsString>) {
        let value = value.into();
        if !value.as_bytes().contains(&0) && name.len() + value.len() + 2 < TOO_LONG {
            self.0.insert(name.into(), value);
        }
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        self.set_os(name, value.to_string());
    }

    pub fn set_some(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    pub fn set_list(&mut self, name: &str, items: impl IntoIterator<Item = impl Display>) {
        self.set(name, Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(","));
    }

    pub fn remove(&mut self, name: impl AsRef<OsStr>) {
        self.0.remove(name.as_ref());
    }

    /// `other` wins.
    pub fn overlay(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn set_each<const N: usize>(&mut self, names: [&str; N], value: impl Display) {
        for name in names {
            self.set(name, &value);
        }
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        self.0.entry(name.into()).or_insert(value.into());
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| !name.to_str().is_some_and(&is_unwanted));
    }

    pub fn remove_prefixed(&mut self, prefixes: &[&str]) {
        self.0.retain(|name, _| !prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_process_could_be_given_is_left_out() {
        let mut environment = Environment::parse([&b"A=1=2"[..], b"=x", b"bare", b"B=\0", b"C=\xff"]);
        environment.set("D", "a\0b");
        environment.set("E", "x".repeat(TOO_LONG));
        assert_eq!(Vec::from_iter(environment.iter().map(|(name, _)| name)), ["A", "C"]);
        assert_eq!(environment.get("A").unwrap(), "1=2");
        assert_eq!(environment.block(), b"A=1=2\0C=\xff\0");
    }
}
