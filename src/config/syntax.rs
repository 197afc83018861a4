//! From files to lines of `Key=value` pairs: comments, continuations, quotes and `Include`.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::table::Support;
use crate::model::text::{after_prefix, excerpt};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 4096;
const MAX_WARNINGS: usize = 1000;

/// Keys that open a line about one thing, whose other pairs describe that thing.
const SUBJECTS: [&str; 5] = ["NodeName", "PartitionName", "DownNodes", "NodeSet", "FrontendName"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub file: PathBuf,
    pub line: Option<usize>,
    /// What is wrong, and the fix.
    pub message: String,
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.message),
            None => write!(f, "{}: {}", self.file.display(), self.message),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Line {
    pub file: Rc<Path>,
    pub number: usize,
    pub pairs: Vec<Pair>,
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    pub value: String,
}

impl Pair {
    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }
}

impl Line {
    pub fn error(&self, message: impl Display) -> ConfigError {
        ConfigError { file: self.file.to_path_buf(), line: Some(self.number), message: message.to_string() }
    }

    pub fn subject(&self) -> Option<&Pair> {
        self.pairs.first().filter(|pair| SUBJECTS.iter().any(|key| pair.is(key)))
    }

    /// The value of the key that opens the line, and the pairs after it.
    pub fn about(&self, key: &str) -> Option<(&str, &[Pair])> {
        self.pairs.split_first().filter(|(first, _)| first.is(key)).map(|(first, rest)| (first.value.as_str(), rest))
    }
}

#[derive(Clone, Debug)]
pub struct Warning {
    pub text: String,
    /// Set where it says that a key has no effect.
    pub support: Option<Support>,
    /// The key that it is about, or else the first of its line.
    pub key: String,
}

/// Each message is kept once, with the first line that gave rise to it.
#[derive(Default)]
pub struct Warnings {
    seen: HashSet<String>,
    list: Vec<Warning>,
}

impl Warnings {
    pub fn add(&mut self, line: &Line, message: impl Display) {
        self.add_about_key(line, line.pairs.first().map_or("", |pair| &pair.key), message, None);
    }

    pub fn add_about_key(&mut self, line: &Line, key: &str, message: impl Display, support: Option<Support>) {
        if self.list.len() < MAX_WARNINGS && self.seen.insert(message.to_string()) {
            self.list.push(Warning { text: line.error(message).to_string(), support, key: key.into() });
        }
    }

    pub fn add_general(&mut self, key: &str, text: String) {
        self.list.push(Warning { text, support: None, key: key.into() });
    }

    pub fn into_list(self) -> Vec<Warning> {
        self.list
    }
}

pub fn read_file(path: &Path) -> Result<Vec<Line>, ConfigError> {
    let text = contents(path).map_err(|message| ConfigError { file: path.into(), line: None, message })?;
    read_text(path, &text)
}

pub fn read_text(path: &Path, text: &str) -> Result<Vec<Line>, ConfigError> {
    let mut reader = Reader::default();
    reader.read(path, text, 0)?;
    Ok(reader.lines)
}

fn contents(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > MAX_FILE_BYTES {
        return Err(format!("is over the limit of {} MiB", MAX_FILE_BYTES >> 20));
    }
    if bytes.contains(&0) {
        return Err("is not plain text, or is UTF-16; save it as UTF-8".into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[derive(Default)]
struct Reader {
    lines: Vec<Line>,
    included: usize,
}

impl Reader {
    fn read(&mut self, path: &Path, text: &str, depth: usize) -> Result<(), ConfigError> {
        let file: Rc<Path> = path.into();
        for (number, text) in logical_lines(text) {
            let mut line = Line { file: file.clone(), number, pairs: Vec::new() };
            match after_prefix(&text, "include").filter(|rest| rest.starts_with(char::is_whitespace)) {
                Some(name) => self.include(&line, name.trim().trim_matches('"'), depth)?,
                None => {
                    line.pairs = split_pairs(&text).map_err(|message| line.error(message))?;
                    self.lines.push(line);
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, line: &Line, name: &str, depth: usize) -> Result<(), ConfigError> {
        self.included += 1;
        if depth >= MAX_INCLUDE_DEPTH || self.included > MAX_FILES {
            return Err(line.error(format_args!("files include each other without end at `{name}`; remove this line")));
        }
        let name = if name.contains("%c") { name.replace("%c", &self.cluster_name(line)?) } else { name.to_owned() };
        let path = line.file.with_file_name("").join(name);
        let text = contents(&path).map_err(|message| line.error(format_args!("{} {message}", path.display())))?;
        self.read(&path, &text, depth + 1)
    }

    fn cluster_name(&self, line: &Line) -> Result<String, ConfigError> {
        let named = self.lines.iter().flat_map(|line| &line.pairs).rfind(|pair| pair.is("ClusterName"));
        named.map(|pair| pair.value.to_lowercase()).ok_or_else(|| line.error("%c needs ClusterName on an earlier line"))
    }
}

/// Lines that say something, joined where they end in a backslash, each with the number of its first part.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (index, line) in text.lines().enumerate() {
        let line = without_comment(line.trim_start_matches('\u{feff}'));
        let continued = line.trim_end().strip_suffix('\\');
        match lines.last_mut().filter(|_| continues) {
            // A list that breaks after a comma goes on, however the next line is indented.
            Some((_, so_far)) if so_far.ends_with(',') => so_far.push_str(continued.unwrap_or(&line).trim_start()),
            Some((_, so_far)) => so_far.push_str(continued.unwrap_or(&line)),
            None => lines.push((index + 1, continued.unwrap_or(&line).trim_start().to_owned())),
        }
        continues = continued.is_some();
    }
    lines.retain(|(_, line)| !line.trim().is_empty());
    lines
}

fn without_comment(line: &str) -> String {
    let mut kept = String::new();
    let mut quoted = false;
    for character in line.chars() {
        match character {
            '#' if kept.ends_with('\\') => drop(kept.pop()),
            '#' if !quoted => break,
            '"' => quoted = !quoted,
            _ => {}
        }
        kept.push(character);
    }
    kept
}

fn split_pairs(line: &str) -> Result<Vec<Pair>, String> {
    let mut pairs: Vec<Pair> = Vec::new();
    let mut rest = line.trim();
    while !rest.is_empty() {
        let Some((key, after)) = split_key(rest) else {
            let word = excerpt(first_word(rest).0);
            return Err(match pairs.last() {
                Some(last) => {
                    format!("`{word}` is not Key=value; quote the value of {} or take out its blanks", last.key)
                }
                None => format!("`{}` is not Key=value; start the line with # if it is a comment", word.escape_debug()),
            });
        };
        // In `Nodes= State=UP`, the first value is empty.
        let is_empty =
            !pairs.is_empty() && after.starts_with(char::is_whitespace) && split_key(after.trim_start()).is_some();
        let (value, after) = match after.trim_start().strip_prefix('"') {
            _ if is_empty => ("", after),
            Some(quoted) => match quoted.split_once('"') {
                // In a list such as `"a=1","b=2"`, the quotes are part of the value.
                Some((_, rest)) if rest.starts_with(',') => first_word(after.trim_start()),
                Some(halves) => halves,
                None => return Err(format!("close the quote in the value of {key}")),
            },
            None => first_word(after.trim_start()),
        };
        if value.contains(['“', '”', '‘', '’', '–', '—', '\u{fffd}'])
            && !["Reason", "Comment"].iter().any(|text| key.eq_ignore_ascii_case(text))
        {
            return Err(format!("{key} has a typographic quote, a long dash or a byte that is not UTF-8; retype it"));
        }
        pairs.push(Pair { key: key.into(), value: value.into() });
        rest = after.trim_start();
    }
    Ok(pairs)
}

fn split_key(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|character: char| !character.is_ascii_alphanumeric() && character != '_')?;
    text[end..].trim_start().strip_prefix('=').filter(|_| end > 0).map(|after| (&text[..end], after))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

impl Warning {
    /// Whether the site loses nothing by it.
    pub fn is_harmless(&self) -> bool {
        matches!(self.support, Some(Support::Unneeded | Support::Retired))
    }
}
