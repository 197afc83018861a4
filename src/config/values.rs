//! The kinds of value that keys take.

use std::str::FromStr;

use nix::sys::resource::Resource;

use crate::model::text::{TextError, digits, duration, items, size};
use crate::model::{Memory, Name, PreemptMode, Seconds, TimeLimit, TresWeights};

type Read<T> = Result<T, TextError>;

/// The resource limits that a job can take over, by the names that Slurm gives them.
pub const LIMITS: [(&str, Resource); 10] = [
    ("CPU", Resource::RLIMIT_CPU),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("DATA", Resource::RLIMIT_DATA),
    ("STACK", Resource::RLIMIT_STACK),
    ("CORE", Resource::RLIMIT_CORE),
    ("RSS", Resource::RLIMIT_RSS),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("AS", Resource::RLIMIT_AS),
];

/// `ALL`, `NONE` or a list of names from [`LIMITS`].
pub fn limit_numbers(text: &str) -> Read<Vec<u32>> {
    match text.to_ascii_uppercase().as_str() {
        "ALL" => Ok(LIMITS.map(|(_, limit)| limit as u32).into()),
        "NONE" => Ok(Vec::new()),
        names => items(names)
            .map(|name| choice(name.trim_start_matches("RLIMIT_"), &LIMITS).map(|limit| limit as u32))
            .collect(),
    }
}

pub fn text(text: &str) -> Read<&str> {
    Ok(text)
}

pub fn optional<'a, T: From<&'a str>>(text: &'a str) -> Read<Option<T>> {
    Ok((!text.is_empty()).then(|| text.into()))
}

pub fn names(text: &str) -> Read<Vec<Name>> {
    Ok(items(text).map(Name::from).collect())
}

pub fn number<T: FromStr>(text: &str) -> Read<T> {
    digits(text).ok_or_else(|| TextError::new(text, "a number that fits", "write a whole number in digits alone"))
}

pub fn count(text: &str) -> Read<u32> {
    number(text)
}

pub fn count_within(text: &str, least: u32, most: u32) -> Read<u32> {
    let fits = digits(text).filter(|count| (least..=most).contains(count));
    fits.ok_or_else(|| TextError::new(text, "allowed", format_args!("write a whole number from {least} to {most}")))
}

/// `UNLIMITED` is `None`.
pub fn ceiling(text: &str) -> Read<Option<u32>> {
    if duration::is_unlimited(text) { Ok(None) } else { count(text).map(Some) }
}

/// Zero is `None` as well.
pub fn nonzero(text: &str) -> Read<Option<u32>> {
    Ok(ceiling(text)?.filter(|&count| count > 0))
}

pub fn seconds(text: &str) -> Read<Seconds> {
    count(text).map(Seconds::from)
}

pub fn percent(text: &str) -> Read<f64> {
    let read = text.trim_end_matches('%').parse().ok().filter(|percent: &f64| (0.0..1e6).contains(percent));
    read.ok_or_else(|| TextError::new(text, "a percentage", "write a number such as 100 or 97.5"))
}

pub fn yes_no(text: &str) -> Read<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "true" | "on" | "up" | "1" => Ok(true),
        "no" | "n" | "false" | "off" | "down" | "0" => Ok(false),
        _ => Err(TextError::new(text, "a choice", "write YES or NO")),
    }
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Read<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| TextError::new(text, "known", format_args!("choose from {}", names())))
}

/// One of a family of Slurm's plugins, with or without the family's name: `sched/backfill`.
pub fn plugin<T: Copy>(text: &str, choices: &[(&str, T)]) -> Read<T> {
    choice(text.rsplit('/').next().unwrap_or(text), choices)
}

/// Zero and `UNLIMITED` are `None`.
pub fn megabytes(text: &str) -> Read<Option<u64>> {
    if duration::is_unlimited(text) { Ok(None) } else { Ok(Some(size::parse_mb(text)?).filter(|&amount| amount > 0)) }
}

/// For keys that come in a per-CPU and a per-node form: no amount clears only a setting of the same form.
pub fn set_memory(place: &mut Option<Memory>, form: fn(u64) -> Memory, text: &str) -> Result<(), String> {
    let is_same_form = |memory: &Memory| std::mem::discriminant(memory) == std::mem::discriminant(&form(0));
    *place = megabytes(text)?.map(form).or(place.filter(|memory| !is_same_form(memory)));
    Ok(())
}

/// A length of time in which zero means zero.
pub fn allowance(text: &str) -> Read<TimeLimit> {
    if duration::is_unlimited(text) {
        return Ok(TimeLimit::Unlimited);
    }
    Ok(TimeLimit::of(duration::round_up(duration::parse_seconds(text)?)))
}

/// The mode, and whether `GANG` is beside it.
pub fn preempt_mode(text: &str) -> Read<(PreemptMode, bool)> {
    use PreemptMode::*;
    let modes = [("OFF", Some(Off)), ("CANCEL", Some(Cancel)), ("REQUEUE", Some(Requeue)), ("SUSPEND", Some(Suspend))];
    let others = [("CLUSTER", Some(Off)), ("ON", Some(Suspend)), ("GANG", None), ("WITHIN", None), ("PRIORITY", None)];
    let words: Vec<_> = items(text).map(|word| choice(word, &[&modes[..], &others].concat())).collect::<Read<_>>()?;
    match words.into_iter().flatten().collect::<Vec<_>>()[..] {
        [_, _, ..] => Err(TextError::new(text, "one mode", "keep one of OFF, CANCEL, REQUEUE and SUSPEND")),
        ref mode => {
            Ok((mode.first().copied().unwrap_or(Off), items(text).any(|word| word.eq_ignore_ascii_case("gang"))))
        }
    }
}

/// The name of a trackable resource as `Tres::iter` gives it.
pub fn tres_name(text: &str) -> Name {
    match text.split_once('/') {
        Some((family, name)) => format!("{}/{name}", family.to_ascii_lowercase()).into(),
        None if text.eq_ignore_ascii_case("memory") => "mem".into(),
        None => text.to_ascii_lowercase().into(),
    }
}

/// `CPU=1.0,Mem=0.25G,GRES/gpu=8`. A suffix says how much of the resource the weight is for.
pub fn weights(text: &str) -> Read<TresWeights> {
    let read = |item: &str| {
        let (name, weight) = item.split_once('=')?;
        let name = tres_name(name.trim());
        let (number, unit) = weight.trim().split_at(weight.trim().trim_end_matches(char::is_alphabetic).len());
        let base = if name == "mem" { 2 } else { 0 };
        let power = match unit.to_ascii_uppercase().trim_end_matches('B') {
            "" => base,
            unit => ["K", "M", "G", "T", "P"].iter().position(|known| *known == unit)? as i32 + 1,
        };
        let is_known =
            name.contains('/') || ["cpu", "mem", "node", "billing", "energy", "vmem", "pages"].contains(&name.as_str());
        let weight = number.parse::<f64>().ok().filter(|weight| weight.is_finite() && is_known)?;
        Some((name, weight / 1024f64.powi(power - base)))
    };
    let refuse = |item| TextError::new(item, "a weight", "write it as in CPU=1.0,Mem=0.25G,GRES/gpu=8");
    let weights = items(text).map(|item| read(item).ok_or_else(|| refuse(item))).collect::<Read<_>>()?;
    Ok(TresWeights { text: text.into(), weights })
}
