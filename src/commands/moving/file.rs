//! The export's format: lines of fields between tabs.
//!
//! A line's first field is its kind. `columns KIND NAME...` names the fields of the lines of that kind. The last field is
//! the CRC-32 of all lines so far, so damage shows at its line, and the last line is `end`. A backslash escapes itself,
//! and as `\xNN` any byte that is not printable ASCII.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use flate2::Crc;
use flate2::bufread::MultiGzDecoder;
use foldhash::HashMap;

use crate::model::{Failure, FailureKind};

const TITLE: &str = "rota-export";
const VERSION: &str = "1";
/// Slurm's largest script and environment fit, escaped.
const LONGEST_LINE: u64 = 64 << 20;

pub struct Writer<W> {
    out: W,
    sum: Crc,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut writer = Self { out, sum: Crc::new() };
        writer.row(TITLE, [VERSION])?;
        Ok(writer)
    }

    pub fn columns(&mut self, kind: &str, names: &[&str]) -> io::Result<()> {
        self.row("columns", [kind].iter().chain(names))
    }

    pub fn row(&mut self, kind: &str, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
        let mut line = kind.as_bytes().to_vec();
        for field in fields {
            line.push(b'\t');
            for &byte in field.as_ref() {
                match byte {
                    b'\\' => line.extend(b"\\\\"),
                    b' '..=b'~' => line.push(byte),
                    _ => write!(line, "\\x{byte:02x}")?,
                }
            }
        }
        self.sum.update(&line);
        writeln!(line, "\t{:08x}", self.sum.sum())?;
        self.out.write_all(&line)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.row("end", [""; 0])?;
        self.out.flush()
    }
}

pub struct Row {
    pub kind: Rc<str>,
    pub line: u64,
    columns: Rc<HashMap<String, usize>>,
    /// Still escaped, and without the checksum.
    text: String,
    /// Where each field ends.
    ends: Vec<usize>,
}

impl Row {
    /// Empty for a column that the export's Slurm did not have.
    pub fn bytes(&self, column: &str) -> Vec<u8> {
        unescape(self.field(column))
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn text(&self, column: &str) -> Cow<'_, str> {
        match self.field(column) {
            plain if !plain.contains('\\') => plain.into(),
            escaped => String::from_utf8_lossy(&unescape(escaped)).into_owned().into(),
        }
    }

    /// In the file's order.
    pub fn columns(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.columns.keys().map(String::as_str).collect();
        names.sort_by_key(|name| self.columns[*name]);
        names
    }

    fn field(&self, column: &str) -> &str {
        self.columns.get(column).map_or("", |&index| &self.text[self.ends[index] + 1..self.ends[index + 1]])
    }
}

fn unescape(field: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::with_capacity(field.len()), field);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let coded = escape.strip_prefix('x').and_then(|hex| u8::from_str_radix(hex.get(..2)?, 16).ok());
        bytes.push(coded.unwrap_or(b'\\'));
        rest = if coded.is_some() { &escape[3..] } else { escape.strip_prefix('\\').unwrap_or(escape) };
    }
    bytes.extend(rest.as_bytes());
    bytes
}

pub struct Reader {
    input: Box<dyn BufRead>,
    path: PathBuf,
    line: u64,
    sum: Crc,
    columns: HashMap<Rc<str>, Rc<HashMap<String, usize>>>,
}

impl Reader {
    /// The file may be gzipped.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        ensure!(
            path.metadata().with_context(unreadable)?.is_file(),
            "{} is not a plain file; an export is checked to its end before it is used, so save it in one",
            path.display()
        );
        let mut file = BufReader::with_capacity(1 << 16, File::open(path).with_context(unreadable)?);
        let is_packed = file.fill_buf().with_context(unreadable)?.starts_with(b"\x1f\x8b");
        let input: Box<dyn BufRead> =
            if is_packed { Box::new(BufReader::new(MultiGzDecoder::new(file))) } else { Box::new(file) };
        let mut reader = Self { input, path: path.into(), line: 0, sum: Crc::new(), columns: HashMap::default() };
        let title = reader.read_line().unwrap_or_default();
        match title.split_once('\t') {
            Some((TITLE, VERSION)) => Ok(reader),
            Some((TITLE, _)) => bail!("{} comes from a newer rota; upgrade rota here", path.display()),
            _ => bail!("{} does not begin like an export; `rota export-slurm` writes one", path.display()),
        }
    }

    /// `None` after the last.
    pub fn next_row(&mut self) -> Result<Option<Row>, Failure> {
        loop {
            let text = self.read_line()?;
            let ends: Vec<_> = text.match_indices('\t').map(|(at, _)| at).chain([text.len()]).collect();
            match &text[..ends[0]] {
                "end" => return self.check_end().map(|()| None),
                "columns" => {
                    let mut names = text.split('\t').skip(1);
                    let kind = names.next().unwrap_or_default().into();
                    self.columns.insert(kind, Rc::new(names.map(String::from).zip(0..).collect()));
                }
                kind => {
                    let known = self.columns.get_key_value(kind);
                    let fits =
                        known.filter(|(_, columns)| columns.values().max().map(|last| last + 2) == Some(ends.len()));
                    let (kind, columns) = fits.ok_or_else(|| self.refusal("its fields are not those of its kind"))?;
                    return Ok(Some(Row { kind: kind.clone(), line: self.line, columns: columns.clone(), text, ends }));
                }
            }
        }
    }

    fn read_line(&mut self) -> Result<String, Failure> {
        let mut bytes = Vec::with_capacity(512);
        self.line += 1;
        let read = (&mut self.input).take(LONGEST_LINE).read_until(b'\n', &mut bytes);
        read.map_err(|error| self.refusal(&format!("it cannot be read: {error}")))?;
        let is_whole = bytes.ends_with(b"\n");
        let flaw = if is_whole { "it is damaged, or the line before it is missing" } else { "the export is cut off" };
        let line = std::str::from_utf8(&bytes).ok().and_then(|line| line.trim_end().rsplit_once('\t'));
        let (text, sum) = line.ok_or_else(|| self.refusal(flaw))?;
        let text = text.trim_start_matches('\u{feff}');
        self.sum.update(text.as_bytes());
        if u32::from_str_radix(sum, 16) != Ok(self.sum.sum()) {
            return Err(self.refusal(flaw));
        }
        Ok(text.into())
    }

    fn check_end(&mut self) -> Result<(), Failure> {
        let mut rest = Vec::new();
        self.line += 1;
        let read = (&mut self.input).take(4096).read_to_end(&mut rest);
        read.map_err(|error| self.refusal(&format!("it cannot be read: {error}")))?;
        if rest.trim_ascii().is_empty() { Ok(()) } else { Err(self.refusal("it comes after the export's end")) }
    }

    fn refusal(&self, flaw: &str) -> Failure {
        FailureKind::Other(format!("{}, line {}: {flaw}", self.path.display(), self.line))
            .because("copy the file again, or make a new one with `rota export-slurm`")
    }
}
