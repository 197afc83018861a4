//! From words to settings, with the habits of `getopt_long`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::row::Takes;
use super::{Effect, JobOption, Mistake, Setting, Source, Tool, all};
use crate::commands::cli;
use crate::model::text::excerpt;

/// What word processors and web pages make of `-` and `--`.
const DASHES: [char; 7] = ['\u{2010}', '\u{2011}', '\u{2012}', '\u{2013}', '\u{2014}', '\u{2015}', '\u{2212}'];

/// What other schedulers, or people's memories, call an option, and its name here.
const OTHER_NAMES: [(&str, &str); 8] = [
    ("walltime wall-time wallclock timelimit time-limit runtime", "time"),
    ("queue", "partition"),
    ("name", "job-name"),
    ("project", "account"),
    ("stdout", "output"),
    ("stderr", "error"),
    ("email", "mail-user"),
    ("ppn", "ntasks-per-node"),
];

struct Scanner<'a> {
    tool: Tool,
    source: &'a Source,
    words: &'a [OsString],
    settings: Vec<Setting>,
}

/// The options, and the words from the first that is not one.
pub fn split(tool: Tool, words: &[OsString], source: &Source) -> Result<(Vec<Setting>, Vec<OsString>), Mistake> {
    let mut scanner = Scanner { tool, source, words, settings: Vec::new() };
    while let Some((word, rest)) = scanner.words.split_first() {
        scanner.check_dashes(&word.to_string_lossy())?;
        let Some(option) = word.as_bytes().strip_prefix(b"-").filter(|option| !option.is_empty()) else { break };
        scanner.words = rest;
        match option.strip_prefix(b"-") {
            Some([]) => break,
            Some(long) => scanner.long(long)?,
            None => scanner.shorts(option)?,
        }
    }
    Ok((scanner.settings, scanner.words.to_vec()))
}

impl Setting {
    /// As it would be typed.
    pub fn as_argument(&self) -> OsString {
        let is_bare = self.value.is_empty() && !matches!(self.option.takes, Takes::Value(_));
        let parts = [&b"--"[..], self.option.long.as_bytes(), if is_bare { b"" } else { b"=" }, &self.value];
        OsString::from_vec(parts.concat())
    }

    /// For an option that the program itself names, and so is known to be in the table.
    pub fn of(long: &str, value: impl Into<Vec<u8>>, source: &Source) -> Self {
        let option = all().find(|option| option.long == long).expect("the option is in the table");
        Self { option, value: value.into(), source: source.clone() }
    }
}

impl Scanner<'_> {
    fn options(&self) -> impl Iterator<Item = &'static JobOption> + use<> {
        let tool = self.tool;
        all().filter(move |option| option.tools.contains(&tool))
    }

    fn refuse(&self, message: String, fix: impl std::fmt::Display) -> Mistake {
        Mistake::usage(message).hint(format_args!("{}{fix}", self.source))
    }

    fn check_dashes(&self, word: &str) -> Result<(), Mistake> {
        let name = word.trim_start_matches(|character| character == '-' || DASHES.contains(&character));
        if !word[..word.len() - name.len()].contains(DASHES) {
            return Ok(());
        }
        let is_long = self.options().any(|option| name.split('=').next() == Some(option.long));
        let fix =
            format!("that is a typographic dash; retype it as {}{}", if is_long { "--" } else { "-" }, excerpt(name));
        Err(self.refuse(format!("unrecognized option '{}'", excerpt(word)), fix))
    }

    fn long(&mut self, word: &[u8]) -> Result<(), Mistake> {
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        let (name, attached) = (String::from_utf8_lossy(halves.next().unwrap_or_default()), halves.next());
        let option = self.named(&name, &excerpt(&String::from_utf8_lossy(word)))?;
        let long = option.long;
        let value = match (option.takes, attached) {
            (Takes::Nothing, Some(_)) => {
                return Err(self.refuse(
                    format!("option '--{long}' doesn't allow an argument"),
                    format_args!("write --{long} alone"),
                ));
            }
            (Takes::Value(what), None) => self.next_word().ok_or_else(|| {
                self.refuse(format!("option '--{long}' requires an argument"), format_args!("write --{long}={what}"))
            })?,
            (_, attached) => attached.unwrap_or_default().to_vec(),
        };
        self.push(option, value);
        Ok(())
    }

    /// The option of that name, or else the only one whose name starts with it.
    fn named(&self, name: &str, word: &str) -> Result<&'static JobOption, Mistake> {
        if let Some(exact) = self.options().find(|option| option.long == name) {
            return Ok(exact);
        }
        let is_candidate =
            |option: &&JobOption| option.long.starts_with(name) && !matches!(option.effect, Effect::Alias(_));
        let mut candidates: Vec<_> = self.options().filter(is_candidate).collect();
        if candidates.is_empty() {
            candidates.extend(self.options().filter(|option| option.long.starts_with(name)));
        }
        match candidates[..] {
            [only] => Ok(only),
            [] => Err(self.refuse(format!("unrecognized option '--{word}'"), self.suggestion(&excerpt(name)))),
            _ => {
                let mut names: Vec<_> = candidates.iter().map(|option| format!("'--{}'", option.long)).collect();
                names.sort();
                let message = format!("option '--{word}' is ambiguous; possibilities: {}", names.join(" "));
                Err(self.refuse(message, "spell the option out"))
            }
        }
    }

    fn suggestion(&self, name: &str) -> String {
        let elsewhere = all().find(|option| option.long == name).and_then(|option| option.tools.first());
        let renamed = OTHER_NAMES.iter().find(|(others, _)| others.split(' ').any(|other| other == name));
        let renamed = renamed.map(|(_, long)| *long).filter(|long| self.options().any(|option| option.long == *long));
        match (elsewhere, renamed.or_else(|| cli::nearest(name, self.options().map(|option| option.long)))) {
            (Some(tool), _) => format!("--{name} is an option of {}", tool.name()),
            (None, Some(long)) => format!("did you mean --{long}?"),
            (None, None) => "remove the option".into(),
        }
    }

    fn shorts(&mut self, word: &[u8]) -> Result<(), Mistake> {
        let name = String::from_utf8_lossy(word.split(|&byte| byte == b'=').next().unwrap_or_default());
        // Read as letters, `-mem=4G` would be `-m em=4G`.
        if word.contains(&b'=') && self.options().any(|option| option.long == name) {
            return Err(
                self.refuse(format!("unrecognized option '-{name}'"), format_args!("write --{name}, with two dashes"))
            );
        }
        for (position, &byte) in word.iter().enumerate() {
            let letter = if byte.is_ascii() { char::from(byte) } else { '?' };
            let Some(option) = self.options().find(|option| option.short == Some(letter)) else {
                return Err(
                    self.refuse(format!("invalid option -- '{letter}'"), "a long option starts with two dashes")
                );
            };
            let value = match (option.takes, &word[position + 1..]) {
                (Takes::Nothing, _) => Vec::new(),
                (Takes::Value(what), []) => self.next_word().ok_or_else(|| {
                    self.refuse(
                        format!("option requires an argument -- '{letter}'"),
                        format_args!("write -{letter} {what}"),
                    )
                })?,
                (_, attached) => attached.to_vec(),
            };
            self.push(option, value);
            if option.takes != Takes::Nothing {
                break;
            }
        }
        Ok(())
    }

    fn next_word(&mut self) -> Option<Vec<u8>> {
        let (word, rest) = self.words.split_first()?;
        self.words = rest;
        Some(word.as_bytes().to_vec())
    }

    fn push(&mut self, option: &'static JobOption, value: Vec<u8>) {
        self.settings.push(match option.effect {
            Effect::Alias(long) => Setting::of(long, value, self.source),
            _ => Setting { option, value, source: self.source.clone() },
        });
    }
}
