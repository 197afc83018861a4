//! A job's script, and the directives at the head of it.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

use super::options::{Mistake, Source};

pub const MAX_SCRIPT_BYTES: u64 = 4 << 20;

/// Blanks that come with text pasted from a page: no-break, narrow no-break, zero-width, and a byte order mark.
const WIDE_BLANKS: [&str; 4] = ["\u{a0}", "\u{202f}", "\u{200b}", "\u{feff}"];

pub struct Script {
    pub name: Rc<str>,
    pub text: Vec<u8>,
}

/// The words after a directive's prefix.
pub struct Directive {
    pub words: Vec<OsString>,
    pub source: Source,
}

impl Script {
    /// From a file, or else from standard input.
    pub fn read(path: Option<&OsStr>) -> Result<Self, Mistake> {
        let name: Rc<str> = path.map_or("standard input".into(), |path| path.to_string_lossy().into());
        let mut text = Vec::new();
        let read = match path {
            Some(path) => {
                std::fs::File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut text))
            }
            None => std::io::stdin().take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut text),
        };
        read.map_err(|error| Mistake::error(format_args!("Unable to open file {name}")).hint(error))?;
        Self::new(name, text)
    }

    /// What Windows adds is dropped: a byte order mark, and the return of each line if the first line has one.
    pub fn new(name: Rc<str>, mut text: Vec<u8>) -> Result<Self, Mistake> {
        if text.len() as u64 > MAX_SCRIPT_BYTES {
            let hint = format!("a script may have {} MiB; keep its data in a file of its own", MAX_SCRIPT_BYTES >> 20);
            return Err(Mistake::error(format_args!("Batch script {name} is too large")).hint(hint));
        }
        if text.starts_with("\u{feff}".as_bytes()) {
            text.drain(..3);
        }
        if text.split_inclusive(|&byte| byte == b'\n').next().is_some_and(|first| first.ends_with(b"\r\n")) {
            text = without_returns(&text);
        }
        let script = Self { name, text };
        script.check().map(|()| script)
    }

    fn check(&self) -> Result<(), Mistake> {
        if self.text.trim_ascii().is_empty() {
            let message =
                if self.text.is_empty() { "Batch script is empty!" } else { "Batch script contains only whitespace!" };
            return Err(Mistake::error(message));
        }
        if self.text.contains(&0) {
            let hint = format!("{} is a program or is saved as UTF-16; use --wrap, or save it as UTF-8", self.name);
            return Err(Mistake::error("The script contains a NULL character").hint(hint));
        }
        let has_return = |(line, source): &(&[u8], Source)| {
            line.ends_with(b"\r") || (*source == self.line(1) && line.contains(&b'\r'))
        };
        if let Some((_, source)) = self.text.contains(&b'\r').then(|| self.lines().find(has_return)).flatten() {
            let lines =
                [r"Batch script contains DOS line breaks (\r\n)", r"instead of expected UNIX line breaks (\n)."];
            return Err(Mistake::errors(&lines).hint(format_args!("{source}convert the file with dos2unix")));
        }
        Ok(())
    }

    /// The lines go after the `#!` line.
    pub fn with_preamble(self, lines: &[u8]) -> Result<Self, Mistake> {
        let first = self.text.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let rest = self.text.get(first.len()..).unwrap_or_default();
        Self::new(self.name.clone(), [first, b"\n", without_returns(lines).trim_ascii_end(), rest].concat())
    }

    pub fn has_interpreter(&self) -> bool {
        self.text.starts_with(b"#!")
    }

    pub fn line(&self, number: usize) -> Source {
        Source::Line(self.name.clone(), number)
    }

    fn lines(&self) -> impl Iterator<Item = (&[u8], Source)> {
        self.text.split(|&byte| byte == b'\n').enumerate().map(|(index, line)| (line, self.line(index + 1)))
    }

    /// The lines before the first command.
    fn head(&self) -> impl Iterator<Item = (&[u8], Source)> {
        self.lines().take_while(|(line, _)| matches!(skip_blanks(line), [] | [b'#', ..]))
    }

    pub fn has_directive(&self, prefix: &str) -> bool {
        self.head().any(|(line, _)| line.starts_with(prefix.as_bytes()))
    }

    /// Those that start their line and come before the first command.
    pub fn directives(&self, prefix: &str) -> Result<Vec<Directive>, Mistake> {
        self.read_directives(self.head(), prefix)
    }

    /// Those that start their line, wherever it is, as Grid Engine has it.
    pub fn directives_anywhere(&self, prefix: &str) -> Result<Vec<Directive>, Mistake> {
        let lines = self.lines().take_while(|(line, _)| !opens_document(line));
        // `#$HOME/bin/tool` is a command that has been commented out.
        let is_comment =
            |line: &[u8]| line.get(prefix.len()).is_some_and(|next| next.is_ascii_graphic() && *next != b'-');
        self.read_directives(lines.filter(|(line, _)| !is_comment(line)), prefix)
    }

    fn read_directives<'a>(
        &self,
        lines: impl Iterator<Item = (&'a [u8], Source)>,
        prefix: &str,
    ) -> Result<Vec<Directive>, Mistake> {
        let directive = |(line, source): (&[u8], Source)| {
            let rest = line.strip_prefix(prefix.as_bytes())?;
            let unclosed = || {
                Mistake::fatal(format_args!("Unmatched quote in a {prefix} line"))
                    .hint(format_args!("{source}close the quote"))
            };
            Some(split_words(rest).ok_or_else(unclosed).map(|words| Directive { words, source }))
        };
        lines.filter_map(directive).collect()
    }

    /// Whether a line that is no comment names `srun`, or a launcher that calls it.
    pub fn names_launcher(&self) -> bool {
        let mut commands = self.lines().map(|(line, _)| line).filter(|line| !skip_blanks(line).starts_with(b"#"));
        commands.any(|line| {
            let line = String::from_utf8_lossy(line).to_ascii_lowercase();
            ["srun", "mpirun", "mpiexec"].iter().any(|launcher| line.contains(launcher))
        })
    }

    /// Points out the first line that looks like a directive and is not read as one.
    pub fn overlooked(&self, prefix: &str) -> Option<String> {
        let head = self.head().count();
        // A here-document may well hold another job's script.
        let mut lines = self.lines().take_while(|(line, _)| !opens_document(line)).enumerate();
        lines.find_map(|(index, (line, source))| {
            match skip_blanks(line).strip_prefix(prefix.as_bytes()).map(skip_blanks)? {
                [b'-', ..] if index >= head => Some(format!(
                    "{source}{prefix} has no effect after the first command; move it above line {}",
                    head + 1
                )),
                [b'-', ..] if !line.starts_with(b"#") => Some(format!("{source}{prefix} has no effect when indented")),
                _ => None,
            }
        })
    }
}

fn without_returns(text: &[u8]) -> Vec<u8> {
    let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.collect::<Vec<_>>().join(&b'\n')
}

fn opens_document(line: &[u8]) -> bool {
    !line.starts_with(b"#") && line.windows(2).any(|pair| pair == b"<<")
}

fn skip_blanks(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii_start();
        match WIDE_BLANKS.iter().find_map(|blank| text.strip_prefix(blank.as_bytes())) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

/// Splits at blanks, up to a `#`. Quotes and backslashes protect both, and nothing is expanded. `None` if a quote is
/// left open.
fn split_words(mut rest: &[u8]) -> Option<Vec<OsString>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    while let Some((&byte, after)) = rest.split_first() {
        let past_blanks = if quote.is_none() { skip_blanks(rest) } else { rest };
        if past_blanks.len() < rest.len() {
            words.extend(word.take());
            rest = past_blanks;
            continue;
        }
        rest = after;
        match (quote, byte) {
            (None, b'#') => break,
            (_, b'\\') => word.get_or_insert_default().extend(rest.split_off_first()),
            (None, b'"' | b'\'') => {
                word.get_or_insert_default();
                quote = Some(byte);
            }
            (Some(open), _) if open == byte => quote = None,
            _ => word.get_or_insert_default().push(byte),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from_vec).collect())
}
