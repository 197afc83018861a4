//! The kinds of value that options take, and the options that need more than a line.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Distribution, Export, Options, Source};
use crate::model::text::{self, TextError, after_prefix, digits, duration, excerpt, gres, hostlist, items, size};
use crate::model::{Bytes, Constraint, Failure, FailureKind, GresNeed, Memory, Name, NodeCount, Per, Sharing};

/// The most that is read from a file that an option names.
const MAX_FILE_BYTES: u64 = 8 << 20;

pub struct Value<'a> {
    pub text: Cow<'a, str>,
    pub bytes: &'a [u8],
    pub source: &'a Source,
}

impl std::ops::Deref for Value<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

/// A value that is refused, by the way that Slurm words it, with the fix.
pub enum Bad {
    Value(String),
    Number(String),
    Worded(String, String),
    Unreadable(String, String),
    /// Slurm leaves it to the controller to refuse.
    Job(Failure),
}

impl From<TextError> for Bad {
    fn from(error: TextError) -> Self {
        Self::Value(error.into())
    }
}

type Parsed<T> = Result<T, Bad>;

pub fn put<T>(place: &mut T, value: impl Into<T>) -> Parsed<()> {
    *place = value.into();
    Ok(())
}

pub fn refused_as<T>(kind: FailureKind, read: Result<T, TextError>) -> Parsed<T> {
    read.map_err(|error| Bad::Job(kind.because(error)))
}

pub fn count(text: &str) -> Parsed<u32> {
    let count = text::scaled_count(text.trim()).and_then(|count| u32::try_from(count).ok());
    count
        .filter(|&count| count > 0 && count <= i32::MAX as u32)
        .ok_or(Bad::Number("write a whole number above zero".into()))
}

pub fn number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.trim().parse().map_err(|_| Bad::Number("write a whole number".into()))
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
    let names = || choices.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| Bad::Value(format!("`{}` is not one of {}", excerpt(text), names())))
}

/// A switch whose value may be left out.
pub fn switch(text: &str) -> Parsed<bool> {
    choice(text, &[("", true), ("yes", true), ("no", false), ("on", true), ("off", false), ("1", true), ("0", false)])
}

/// An empty value, as from a shell variable that is not set, takes the option back.
pub fn name(text: &str) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

pub fn unless_empty<T>(text: &str, read: impl Fn(&str) -> Result<T, TextError>) -> Result<Option<T>, TextError> {
    (!text.is_empty()).then(|| read(text)).transpose()
}

pub fn names(text: &str) -> Vec<Name> {
    distinct(items(text).map(Name::from).collect())
}

fn distinct(mut names: Vec<Name>) -> Vec<Name> {
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

pub fn bytes(value: &Value) -> Bytes {
    Bytes::from(value.bytes)
}

pub fn path(value: &Value) -> PathBuf {
    OsStr::from_bytes(value.bytes).into()
}

pub fn program(value: &Value) -> Option<PathBuf> {
    (!value.eq_ignore_ascii_case("none")).then(|| path(value))
}

fn file_contents(path: &Path) -> Parsed<Vec<u8>> {
    let mut contents = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents)) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(contents),
        Ok(_) => Err(Bad::Value(format!("{} is over the limit of {} MiB", path.display(), MAX_FILE_BYTES >> 20))),
        Err(error) => Err(Bad::Value(format!("{} cannot be read: {error}", path.display()))),
    }
}

/// A value with a slash in it names a file.
pub fn hosts(value: &Value) -> Parsed<Vec<Name>> {
    if value.contains('/') {
        return hosts_in_file(value);
    }
    refused_as(FailureKind::NoSuchNode, hostlist::expand(value)).map(distinct)
}

pub fn hosts_in_file(value: &Value) -> Parsed<Vec<Name>> {
    let contents = file_contents(&path(value))?;
    let text = String::from_utf8_lossy(&contents);
    let lines: Vec<_> =
        text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split(['#', '*']).next()).collect();
    let names = distinct(hostlist::expand(&lines.join(","))?);
    if names.is_empty() { Err(Bad::Value(format!("{} names no node", &**value))) } else { Ok(names) }
}

pub fn node_count(text: &str) -> Parsed<NodeCount> {
    let refuse =
        |error: TextError| Bad::Unreadable(format!("\"{}\" is not a valid node count", excerpt(text)), error.into());
    text::nodes::parse_count(text).map_err(refuse)
}

pub fn constraint(text: &str) -> Parsed<Option<Box<Constraint>>> {
    Ok(refused_as(FailureKind::BadFeature, unless_empty(text, text::constraint::parse))?.map(Box::new))
}

pub fn minutes(text: &str) -> Parsed<Option<i64>> {
    Ok(duration::parse_limit(text)?.seconds())
}

pub fn memory(options: &mut Options, form: fn(u64) -> Memory, text: &str) -> Parsed<()> {
    let megabytes = size::parse_mb(text)?;
    put(&mut options.job.spec.needs.memory, if megabytes == 0 { Memory::PerNode(0) } else { form(megabytes) })
}

pub fn cpus_per_task(options: &mut Options, text: &str) -> Parsed<()> {
    let needs = &mut options.job.spec.needs;
    (needs.cpus_per_task, needs.cpus_per_gpu) = (Some(count(text)?), None);
    Ok(())
}

pub fn cpus_per_gpu(options: &mut Options, value: &Value) -> Parsed<()> {
    let needs = &mut options.job.spec.needs;
    (needs.cpus_per_task, needs.cpus_per_gpu) = (None, Some(count(value)?));
    Ok(())
}

fn bad_gres(fix: impl Into<String>) -> Bad {
    Bad::Worded(FailureKind::BadGres.to_string(), fix.into())
}

fn replace_gres(options: &mut Options, new: Vec<GresNeed>, is_replaced: impl Fn(&GresNeed) -> bool) -> Parsed<()> {
    let needs = &mut options.job.spec.needs.gres;
    needs.retain(|old| !is_replaced(old) && !new.iter().any(|new| (&new.name, new.per) == (&old.name, old.per)));
    needs.extend(new);
    Ok(())
}

pub fn generic_resources(options: &mut Options, value: &Value) -> Parsed<()> {
    if value.is_empty() && matches!(value.source, Source::Line(..)) {
        return Err(bad_gres("--gres has no value; write it as in --gres=gpu:1, or remove it"));
    }
    let needs = gres::parse(value, Per::Node).map_err(bad_gres)?;
    options.step.no_gres = needs.is_empty() && !value.is_empty();
    let keeps_gpus = options.announced.iter().any(|(name, _)| *name == "SLURM_GPUS_PER_NODE");
    replace_gres(options, needs, |old| old.per == Per::Node && !(keeps_gpus && old.name == crate::model::GPU))
}

pub fn gpus(options: &mut Options, per: Per, text: &str) -> Parsed<()> {
    if text.is_empty() {
        return Err(bad_gres("give a number of GPUs"));
    }
    let needs = gres::parse_gpus(text, per).map_err(bad_gres)?;
    options.step.no_gres = needs.is_empty();
    replace_gres(options, needs, |old| old.per == per && old.name == crate::model::GPU)
}

/// `cpu=2,gres/gpu=1`.
pub fn tres_per_task(options: &mut Options, value: &Value) -> Parsed<()> {
    let mut generic = Vec::new();
    for item in items(value) {
        match after_prefix(item, "cpu=").or_else(|| after_prefix(item, "cpu:")) {
            Some(cpus) => cpus_per_task(options, cpus)?,
            None if after_prefix(item, "gres").is_some() => generic.push(item),
            None => return Err(Bad::Value(format!("`{}` is not cpu=N or gres/NAME=N", excerpt(item)))),
        }
    }
    replace_gres(options, gres::parse(&generic.join(","), Per::Task)?, |_| false)
}

/// `gres/gpu:closest`, joined to others by `+`.
pub fn tres_bind(options: &mut Options, value: &Value) -> Parsed<()> {
    let binding = value.split('+').find_map(|part| part.trim_start_matches("gres/").strip_prefix("gpu:"));
    gpu_bind(options, binding.ok_or(Bad::Value("only GPUs can be bound: write gres/gpu:TYPE".into()))?)
}

/// Only the kind is checked here; `srun` reads the rest.
pub fn gpu_bind(options: &mut Options, text: &str) -> Parsed<()> {
    let kind = items(text).find(|word| !["v", "verbose", "q", "quiet"].contains(word)).unwrap_or_default();
    let kind = kind.split(':').next().unwrap_or(kind);
    choice(kind, &["", "none", "closest", "single", "per_task", "map_gpu", "mask_gpu"].map(|kind| (kind, ())))?;
    put(&mut options.launch.gpu_bind, text.to_owned())
}

/// `SOCKETS[:CORES[:THREADS]]`, each a number or `*`.
pub fn topology(options: &mut Options, value: &Value) -> Parsed<()> {
    let needs = &mut options.job.spec.needs;
    let places = [&mut needs.min_sockets, &mut needs.min_cores_per_socket, &mut needs.threads_per_core];
    for (place, part) in places.into_iter().zip(value.splitn(3, ':')) {
        *place = if matches!(part, "*" | "") { None } else { Some(count(part.split('-').next().unwrap_or(part))?) };
    }
    Ok(())
}

pub fn hint(options: &mut Options, value: &Value) -> Parsed<()> {
    let hints =
        [("nomultithread", Some(1)), ("compute_bound", Some(1)), ("memory_bound", Some(1)), ("multithread", None)];
    items(value).try_for_each(|word| put(&mut options.job.spec.needs.threads_per_core, choice(word, &hints)?))
}

pub fn exclusive(options: &mut Options, value: &Value) -> Parsed<()> {
    use Sharing::*;
    let ways = [("", Exclusive), ("exclusive", Exclusive), ("user", ExclusiveUser), ("oversubscribe", Oversubscribe)];
    // Without MCS labels or a topology, Slurm gives whole nodes for these too. A variable says yes with a 1.
    let whole = [("mcs", Exclusive), ("topo", Exclusive), ("1", Exclusive)];
    put(&mut options.job.spec.needs.sharing, choice(value, &ways).or_else(|bad| choice(value, &whole).or(Err(bad)))?)
}

/// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`, of which the first part and the packing count.
pub fn distribution(options: &mut Options, value: &Value) -> Parsed<()> {
    for item in items(value) {
        let mut levels = item.split(':');
        let across_nodes = levels.next().unwrap_or(item).to_ascii_lowercase();
        levels.try_for_each(|level| choice(level, &[("*", ()), ("block", ()), ("cyclic", ()), ("fcyclic", ())]))?;
        let inherited_size =
            || options.environment.get("", "SLURM_DIST_PLANESIZE").and_then(|size| digits(size.to_str()?));
        options.launch.distribution = match across_nodes.split_once('=').unwrap_or((&across_nodes, "")) {
            (packing @ ("pack" | "nopack"), "") => {
                options.step.pack = packing == "pack";
                continue;
            }
            ("*", "") => None,
            ("block", "") => Some(Distribution::Block),
            ("cyclic", "") => Some(Distribution::Cyclic),
            ("plane", "") => Some(Distribution::Plane(inherited_size().unwrap_or(1u32).max(1))),
            ("plane", size) => Some(Distribution::Plane(count(size)?)),
            ("arbitrary", "") => {
                return Err(Bad::Value("arbitrary layouts are not supported; use block, cyclic or plane=N".into()));
            }
            _ => return Err(Bad::Value(format!("`{}` is not block, cyclic or plane=N", excerpt(item)))),
        };
    }
    Ok(())
}

/// Each use adds to the events, and `NONE` clears them.
pub fn mail_events(options: &mut Options, value: &Value) -> Parsed<()> {
    let new = text::mail::parse(value)?;
    let events = &mut options.job.spec.mail.get_or_insert_default().events;
    events.retain(|event| !new.is_empty() && !new.contains(event));
    events.extend(new);
    events.sort();
    Ok(())
}

pub fn priority(text: &str) -> Parsed<u32> {
    if text.eq_ignore_ascii_case("top") { Ok(u32::MAX - 2) } else { number(text) }
}

/// `NAME=value` entries that each end in a zero byte, from a file or a descriptor's number.
pub fn export_file(options: &mut Options, value: &Value) -> Parsed<()> {
    let file = digits::<u32>(value).map_or_else(|| path(value), |descriptor| format!("/dev/fd/{descriptor}").into());
    let contents = file_contents(&file)?;
    let chosen = contents.split(|&byte| byte == 0).filter(|entry| entry.contains(&b'=')).map(<[u8]>::to_vec).collect();
    put(&mut options.export, Export { limited: true, chosen, login: false })
}

pub fn mpi(text: &str) -> Parsed<bool> {
    if after_prefix(text, "pmix").is_some() {
        let fix = "start Open MPI programs with mpirun inside the job, or use --mpi=pmi2 with MPICH";
        return Err(Bad::Worded("PMIx is not supported".into(), fix.into()));
    }
    choice(text, &[("none", false), ("pmi2", true), ("openmpi", false)])
}
