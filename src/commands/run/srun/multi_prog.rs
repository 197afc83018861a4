//! The command line of each task: the same for all, or from a `--multi-prog` file.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, ensure};

use crate::model::{Bytes, FailureKind, IndexSet};

const LARGEST_FILE: u64 = 16 << 20;

pub struct Programs {
    /// `None` without `--multi-prog`. Each line has the ranks that it names and no earlier line does.
    lines: Option<Vec<(IndexSet, Vec<Vec<u8>>)>>,
    /// The whole command, or what follows the file's name and is added to each of its lines.
    words: Vec<Bytes>,
}

impl Programs {
    pub fn new(command: &[OsString], is_file: bool) -> anyhow::Result<Self> {
        let words = command.iter().skip(is_file.into()).map(|word| word.as_bytes().to_vec().into()).collect();
        let Some(path) = command.first().filter(|_| is_file) else { return Ok(Self { lines: None, words }) };
        let mut text = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut text));
        let size = read.with_context(|| format!("cannot read the --multi-prog file {}", path.display()))?;
        ensure!(size as u64 <= LARGEST_FILE, "{} is over the limit of {} MiB", path.display(), LARGEST_FILE >> 20);
        Ok(Self { lines: Some(parse(&text).with_context(|| path.display().to_string())?), words })
    }

    /// One for each rank, or one for all.
    pub fn of(&self, ranks: &[u32]) -> anyhow::Result<Vec<Vec<Bytes>>> {
        let Some(lines) = &self.lines else { return Ok(vec![self.words.clone()]) };
        let of_rank = |&rank: &u32| {
            let found = lines.iter().find(|(own, _)| own.contains(rank));
            let (own, words) = found.ok_or_else(|| {
                FailureKind::Other(format!(
                    "Configuration file of --multi-prog invalid: it has no line for task {rank}"
                ))
                .because("a last line for `*` takes the rest")
            })?;
            let offset = own.intersection(&IndexSet::from(vec![(0, rank)])).len() - 1;
            Ok(words.iter().map(|word| fill(word, rank, offset)).chain(self.words.iter().cloned()).collect())
        };
        ranks.iter().map(of_rank).collect()
    }
}

fn parse(text: &[u8]) -> anyhow::Result<Vec<(IndexSet, Vec<Vec<u8>>)>> {
    let (mut lines, mut whole, mut taken) = (Vec::new(), Vec::new(), IndexSet::default());
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    for (number, line) in (1..).zip(text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).chain([&b""[..]])) {
        whole.extend(line.strip_suffix(b"\\").unwrap_or(line));
        if line.ends_with(b"\\") {
            continue;
        }
        let words = shlex::bytes::split(&std::mem::take(&mut whole))
            .with_context(|| format!("line {number}: a quote is not closed"))?;
        let Some((named, command)) = words.split_first() else { continue };
        let named = ranks(named)
            .with_context(|| format!("line {number} must start with tasks, such as `0`, `1-3,7` or `*`"))?;
        ensure!(!command.is_empty(), "line {number} names no program");
        lines.push((named.without(&taken), command.to_vec()));
        taken = taken.union(&named);
    }
    Ok(lines)
}

fn ranks(word: &[u8]) -> Option<IndexSet> {
    let range = |item: &str| match item.split_once('-').unwrap_or((item, item)) {
        ("*", "*") => Some((0, u32::MAX)),
        (first, last) => Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last),
    };
    str::from_utf8(word).ok()?.split(',').map(range).collect::<Option<Vec<_>>>().map(IndexSet::from)
}

/// `%t` is the rank, and `%o` its place among those of its line.
fn fill(mut word: &[u8], rank: u32, offset: u64) -> Bytes {
    let mut filled = Vec::new();
    loop {
        let (part, rest) = match word {
            [] => return filled.into(),
            [b'%', b't', rest @ ..] => (rank.to_string().into_bytes(), rest),
            [b'%', b'o', rest @ ..] => (offset.to_string().into_bytes(), rest),
            [byte, rest @ ..] => (vec![*byte], rest),
        };
        filled.extend(part);
        word = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(text: &str, ranks: &[u32]) -> anyhow::Result<Vec<String>> {
        let programs = Programs { lines: Some(parse(text.as_bytes())?), words: Vec::new() }.of(ranks)?;
        let words = |line: &Vec<Bytes>| Vec::from_iter(line.iter().map(|word| String::from_utf8_lossy(word))).join("|");
        Ok(programs.iter().map(words).collect())
    }

    #[test]
    fn each_rank_gets_its_line_however_the_file_was_saved() {
        let text = "\u{feff}# ranks\r\n1,3-4 work %t \\\r\n 'at %o'\r\n\r\n* rest %o";
        assert_eq!(lines_of(text, &[0, 2, 4]).unwrap(), ["rest|0", "rest|1", "work|4|at 2"]);
        assert_eq!(lines_of(text, &[4_000_000_000]).unwrap(), ["rest|3999999997"]);
    }

    #[test]
    fn mistakes_name_their_line_or_their_task() {
        let error = |text| lines_of(text, &[0, 1]).unwrap_err().to_string();
        assert!(error("0 a\nx b").starts_with("line 2 must start with tasks"));
        assert_eq!(error("0-1"), "line 1 names no program");
        assert!(error("0 a").contains("no line for task 1"));
    }
}
