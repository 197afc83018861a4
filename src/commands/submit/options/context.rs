//! What a job takes over from the process that submits it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};

use super::{Options, Tool};
use crate::config::LIMITS;
use crate::model::{Bytes, Context};

/// After `SLURM_`, how the variables start that describe an enclosing job. Left in a new job's environment, they
/// would be taken for requests by its `srun`.
const OF_ENCLOSING_JOB: [&str; 18] = [
    "ARBITRARY_",
    "ARRAY_",
    "CPUS_PER_",
    "CPU_BIND",
    "DISTRIBUTION",
    "DIST_PLANESIZE",
    "EXPORT_ENV",
    "GPUS",
    "JOB_DEPENDENCY",
    "MEM_PER_",
    "NPROCS",
    "NTASKS",
    "OVERCOMMIT",
    "RESTART_COUNT",
    "STEP",
    "THREADS_PER_CORE",
    "TRES_",
    "X11",
];

/// How the variables start that stand for options.
const OPTION_PREFIXES: [&str; 5] = ["SBATCH_", "SALLOC_", "SRUN_", "SLURM_", "PYXIS_"];

#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub variables: Vec<(OsString, OsString)>,
}

impl Environment {
    pub fn current() -> Self {
        Self { variables: std::env::vars_os().collect() }
    }

    pub fn without(mut self, prefix: &str) -> Self {
        self.variables.retain(|(name, _)| !name.as_bytes().starts_with(prefix.as_bytes()));
        self
    }

    /// Only the variables that may stand for an option.
    pub(super) fn for_options(&self) -> Self {
        let may_be_read =
            |name: &OsStr| OPTION_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()));
        Self { variables: self.variables.iter().filter(|(name, _)| may_be_read(name)).cloned().collect() }
    }

    /// The variable whose name is the two parts together.
    pub fn get(&self, prefix: &str, rest: &str) -> Option<&OsStr> {
        let is_named = |name: &OsString| name.as_bytes().strip_suffix(rest.as_bytes()) == Some(prefix.as_bytes());
        self.variables.iter().find(|(name, _)| is_named(name)).map(|(_, value)| value.as_os_str())
    }
}

/// Which variables go to the job. Those that start with `SLURM_` always do.
#[derive(Clone, Debug, Default)]
pub struct Export {
    /// Only the chosen ones.
    pub limited: bool,
    /// `NAME` or `NAME=value`.
    pub chosen: Vec<Vec<u8>>,
    /// Start from the owner's login environment.
    pub login: bool,
}

impl Export {
    /// `ALL`, `NONE`, `NIL`, or a list of `NAME` and `NAME=value` that may hold `ALL`.
    pub fn parse(text: &[u8]) -> Self {
        let is = |item: &[u8], word: &str| item.eq_ignore_ascii_case(word.as_bytes());
        let mut chosen = Self::items(text);
        let limited = !chosen.iter().any(|item| is(item, "ALL"));
        chosen.retain(|item| !is(item, "ALL") && !is(item, "NONE") && !is(item, "NIL"));
        Self { limited, chosen, login: limited && !is(text, "NIL") }
    }

    /// Splits at commas that are not between quotes. Quotes around a whole item are dropped.
    pub fn items(text: &[u8]) -> Vec<Vec<u8>> {
        let mut open = None;
        let mut position = 0;
        let items = text.split(|&byte| {
            position += 1;
            match (open, byte) {
                (None, b'"' | b'\'') if text[position..].contains(&byte) => open = Some(byte),
                (Some(quote), _) if quote == byte => open = None,
                _ => {}
            }
            open.is_none() && byte == b','
        });
        let unquote = |item: &[u8]| match item {
            [first @ (b'"' | b'\''), inner @ .., last] if first == last => inner.to_vec(),
            _ => item.to_vec(),
        };
        items.filter(|item| !item.is_empty()).map(unquote).collect()
    }
}

impl Options {
    /// False if `--export`, or the variable that stands for it, holds some of the caller's variables back.
    pub fn exports_all(&self) -> bool {
        !self.export.limited
    }

    /// The arguments are those after the program or script.
    pub fn context(&self) -> Context {
        let is_wanted =
            |resource: &Resource| self.limits.as_ref().is_none_or(|chosen| chosen.contains(&(*resource as u32)));
        let soft_limit = |resource: Resource| Some((resource as u32, getrlimit(resource).ok()?.0));
        Context {
            arguments: self.command.iter().skip(1).map(|word| word.clone().into_vec().into()).collect(),
            variables: self.variables(),
            login_environment: (self.export.login || self.wants_login) && self.tool == Tool::Sbatch,
            umask: self.umask(),
            limits: LIMITS.into_iter().map(|(_, resource)| resource).filter(is_wanted).filter_map(soft_limit).collect(),
            limits_chosen: self.limits.is_some(),
            container: self.container.clone(),
        }
    }

    fn variables(&self) -> Vec<Bytes> {
        let mut set: std::collections::BTreeMap<&[u8], &[u8]> = std::collections::BTreeMap::new();
        for item in &self.export.chosen {
            let mut halves = item.splitn(2, |&byte| byte == b'=');
            let name = halves.next().unwrap_or_default();
            let inherited = || self.environment.variables.iter().find(|(each, _)| each.as_bytes() == name);
            let value = halves.next().or_else(|| Some(inherited()?.1.as_bytes()));
            set.extend(value.filter(|_| !name.is_empty()).map(|value| (name, value)));
        }
        // `srun --export` is about this step alone, where that of `sbatch` is also the default of the job's steps.
        let is_told = |(name, _): &&(&str, OsString)| self.tool != Tool::Srun || *name != "SLURM_EXPORT_ENV";
        set.extend(self.announced.iter().filter(is_told).map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let by_component = self.announced_by_component();
        set.extend(by_component.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let leaves_a_job = self.launch.job.is_none() && self.environment.get("", "SLURM_JOB_ID").is_some();
        let passes = |name: &[u8]| match name.strip_prefix(b"SLURM_") {
            Some(rest) => !(leaves_a_job && OF_ENCLOSING_JOB.iter().any(|start| rest.starts_with(start.as_bytes()))),
            None => self.exports_all(),
        };
        let inherited = self.environment.variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let inherited = inherited.filter(|(name, _)| passes(name) && !set.contains_key(name));
        let all = inherited.chain(set.iter().map(|(name, value)| (*name, *value)));
        all.map(|(name, value)| [name, b"=", value].concat().into()).collect()
    }

    /// For a new heterogeneous job, so that its steps in each component start from that component's options.
    fn announced_by_component(&self) -> Vec<(String, &OsString)> {
        let is_new = !self.followers.is_empty() && self.launch.job.is_none();
        let all = self.components().enumerate().filter(|_| is_new);
        let each = all.flat_map(|(offset, options)| options.announced.iter().map(move |variable| (offset, variable)));
        each.map(|(offset, (name, value))| (format!("{name}_HET_GROUP_{offset}"), value)).collect()
    }

    fn umask(&self) -> u32 {
        let asked =
            self.environment.get("", "SLURM_UMASK").and_then(|mask| u32::from_str_radix(mask.to_str()?, 8).ok());
        self.umask.or(asked).map(|mask| mask & 0o777).unwrap_or_else(|| {
            // The only way to read the mask is to set it.
            let current = umask(Mode::from_bits_truncate(0o022));
            umask(current);
            current.bits()
        })
    }
}
