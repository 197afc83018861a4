//! What `qsub` was asked for, on its way to becoming `sbatch`'s options.

use std::ffi::OsString;

use super::pbs_resources::Chunks;
use super::syntax;
use super::values::{moment, yes};
use crate::commands::submit::options::{Export, Mistake, Setting, Source};
use crate::commands::submit::script::Directive;
use crate::model::Dialect;
use crate::model::text::{array, duration, excerpt};

/// What is not a plain option of `sbatch` waits here until all the words have been read.
#[derive(Default)]
pub struct Translation {
    pub dialect: Dialect,
    /// Where the word being read stands.
    pub source: Source,
    pub settings: Vec<Setting>,
    pub hints: Vec<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub join: Join,
    pub directory: Option<String>,
    pub shell: Option<String>,
    pub arguments: Vec<OsString>,
    pub export: Export,
    pub umask: Option<u32>,
    pub features: Vec<String>,
    pub array: Option<String>,
    pub throttle: Option<u32>,
    /// Torque puts a dash between an array's id and a task's in the names of logs, and the others a dot.
    pub dashed_logs: bool,
    pub chunks: Chunks,
    /// `s_rt`, as `--time` takes it.
    pub soft_limit: Option<String>,
    pub max_slots: Option<u32>,
    pub megabytes_per_slot: Option<u64>,
    pub memory_was_typed: bool,
    /// Patterns, which only the cluster can resolve.
    pub queues: Vec<String>,
    pub hosts: Option<String>,
    /// Kinds of dependency, each with a job's id or a pattern for names.
    pub parents: Vec<(&'static str, String)>,
    /// Under `-soft`, which makes wishes of the requests that follow.
    pub soft: bool,
    pub interactive: bool,
    /// The operand is a command, not a script.
    pub binary: bool,
    pub terse: bool,
    pub quiet: bool,
    pub wait: bool,
}

/// Which file takes both streams.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Join {
    #[default]
    Neither,
    Output,
    Error,
}

pub type Outcome = Result<(), String>;

impl Translation {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, export: Export { limited: true, chosen: Vec::new(), login: true }, ..Self::default() }
    }

    /// Returns the words after the options.
    pub fn read<'a>(&mut self, words: &'a [OsString], source: &Source) -> Result<&'a [OsString], Mistake> {
        let (options, rest) = syntax::scan(self.dialect, words, source)?;
        self.source = source.clone();
        for (row, value) in options {
            let refusal = Mistake::error(format_args!("cannot use {} {}", row.name(), excerpt(&value)));
            row.apply(self, row.name(), &value).map_err(|fix| refusal.hint(format_args!("{source}{fix}")))?;
        }
        Ok(rest)
    }

    pub fn read_directive(&mut self, Directive { words, source }: &Directive) -> Result<(), Mistake> {
        let Some(stray) = self.read(words, source)?.first() else { return Ok(()) };
        let fix = "start an option with a plain dash, put quotes around a value with blanks, and # before a comment";
        let message = format!("`{}` is not an option", excerpt(&stray.to_string_lossy()));
        Err(Mistake::error(message).hint(format_args!("{source}{fix}")))
    }

    /// Sets an option of `sbatch`, in place of any earlier value.
    pub fn set(&mut self, long: &str, value: impl ToString) -> Outcome {
        self.unset(long);
        self.settings.push(Setting::of(long, value.to_string(), &self.source));
        Ok(())
    }

    pub fn unset(&mut self, long: &str) {
        self.settings.retain(|setting| setting.option.long != long);
    }

    pub fn has(&self, long: &str) -> bool {
        self.settings.iter().any(|setting| setting.option.long == long)
    }

    fn settle_soft_limit(&mut self) -> Outcome {
        let Some(soft) = self.soft_limit.take() else { return Ok(()) };
        let Some(hard) = self.settings.iter().find(|setting| setting.option.long == "time") else {
            return self.set("time", soft);
        };
        let seconds = |text: &str| duration::parse_seconds(text).ok().filter(|&seconds| seconds > 0);
        match seconds(&String::from_utf8_lossy(&hard.value)).zip(seconds(&soft)) {
            // A time limit is rounded up to a minute, and --signal comes at most 65,535 s before it.
            Some((hard, soft)) if soft < hard => {
                let lead = ((hard + 59) / 60 * 60 - soft).min(u16::MAX.into());
                self.set("signal", format!("B:USR1@{lead}"))
            }
            _ => Ok(()),
        }
    }

    pub fn add_gres(&mut self, name: &str, count: u32) -> Outcome {
        let earlier = self.settings.iter().find(|setting| setting.option.long == "gres");
        let earlier = earlier.map(|setting| format!("{},", String::from_utf8_lossy(&setting.value)));
        self.set("gres", format!("{}{name}:{count}", earlier.unwrap_or_default()))
    }

    pub fn set_array(&mut self, indexes: &str) -> Outcome {
        self.throttle = array::parse(indexes)?.throttle.or(self.throttle);
        self.array = indexes.split('%').next().map(String::from);
        Ok(())
    }

    pub fn export_all(&mut self) -> Outcome {
        (self.export.limited, self.export.login) = (false, false);
        Ok(())
    }

    pub fn export_some(&mut self, list: &str) -> Outcome {
        let unquoted = |item: Vec<u8>| match item.iter().position(|&byte| byte == b'=').map(|at| item.split_at(at + 1))
        {
            Some((name, [first @ (b'"' | b'\''), value @ .., last])) if first == last => {
                [name.trim_ascii_start(), value].concat()
            }
            _ => item.trim_ascii_start().to_vec(),
        };
        for item in Export::items(list.as_bytes()).into_iter().map(unquoted) {
            let starts_a_name = item.first().is_some_and(|&first| first.is_ascii_alphabetic() || first == b'_');
            // In `A='1,2'` the quotes are gone by now, and what cannot be a name still belongs to the value.
            match self.export.chosen.last_mut().filter(|last| !starts_a_name && last.contains(&b'=')) {
                Some(last) => last.extend(b",".iter().chain(&item)),
                None => self.export.chosen.push(item),
            }
        }
        Ok(())
    }

    /// `a` for a failure, `b` for the beginning and `e` for the end.
    pub fn set_mail(&mut self, letters: &str) -> Outcome {
        let event = |letter| match letter {
            'a' => Ok(Some("FAIL,REQUEUE")),
            'b' => Ok(Some("BEGIN")),
            'e' => Ok(Some("END")),
            'f' => Ok(Some("FAIL")),
            'j' => Ok(Some("ARRAY_TASKS")),
            'n' | 'p' | 's' | ',' => Ok(None),
            _ => Err("choose from a, b, e and n"),
        };
        let events: Vec<_> = letters.chars().map(event).filter_map(Result::transpose).collect::<Result<_, _>>()?;
        self.set("mail-type", if events.is_empty() { "NONE".into() } else { events.join(",") })
    }

    pub fn set_rerun(&mut self, text: &str) -> Outcome {
        let (chosen, other) = if yes(text)? { ("requeue", "no-requeue") } else { ("no-requeue", "requeue") };
        self.unset(other);
        self.set(chosen, "")
    }

    /// From -1024 to 1024. Users may only lower a job's priority.
    pub fn set_priority(&mut self, text: &str) -> Outcome {
        let priority: i16 = text.parse().map_err(|_| "write a number from -1024 to 1024")?;
        self.hints
            .extend((priority > 0).then(|| format!("{}-p above zero has no effect: use `scontrol top`", self.source)));
        self.set("nice", priority.min(0).unsigned_abs())
    }

    /// Turns what has been waiting into options.
    pub fn settle(&mut self) -> Outcome {
        std::mem::take(&mut self.chunks).settle(self)?;
        if let Some(megabytes) = self.megabytes_per_slot {
            self.set("mem-per-cpu", megabytes)?;
        }
        self.settle_soft_limit()?;
        if !self.features.is_empty() {
            self.set("constraint", self.features.join("&"))?;
        }
        match self.array.clone() {
            Some(indexes) => self.set("array", format!("{indexes}%{}", self.throttle.unwrap_or(0))),
            None => Ok(()),
        }
    }
}

pub fn put<T>(place: &mut T, value: impl Into<T>) -> Outcome {
    *place = value.into();
    Ok(())
}

pub fn set_moment(job: &mut Translation, long: &str, text: &str) -> Outcome {
    job.set(long, moment(text, jiff::ZonedDateTime::now().datetime())?)
}
