//! The `KEY=VALUE` words that set something.

use super::columns::LIMIT_NAMES;
use crate::commands::accounts::PARENT_SHARE;
use crate::commands::accounts::words::{self, Pair, lower_names};
use crate::model::accounts::{AdminLevel, Limit, Measure, QosFlag, ResourceSetting, SetEdit, Setting, Share};
use crate::model::text::{duration, size};
use crate::model::{Failure, FailureKind, Name, PreemptMode, Seconds};

type Parse = fn(Pair) -> Result<Setting, Failure>;

const SETTINGS: &[(&str, Parse)] = &[
    ("Description", |pair| Ok(Setting::Description(text(pair)))),
    ("Organization", |pair| Ok(Setting::Organization(text(pair)))),
    ("Parent", |pair| Ok(Setting::Parent(text(pair)))),
    ("DefaultAccount", |pair| Ok(Setting::DefaultAccount(text(pair)))),
    ("DefaultQOS", |pair| Ok(Setting::DefaultQos(given(pair).map(text)))),
    ("DefaultWCKey", |pair| Ok(Setting::DefaultWckey(given(pair).map(text)))),
    ("AdminLevel", |pair| level(pair.value).map(Setting::Level)),
    ("NewName", |pair| Ok(Setting::NewName(pair.value.into()))),
    ("Fairshare", share),
    ("Shares", share),
    ("Priority", |pair| optional(pair).map(Setting::Priority)),
    ("QosLevel", |pair| set_edit(pair, |name| Ok(name.into())).map(Setting::Qos)),
    ("Comment", |pair| Ok(Setting::Comment(pair.value.replace(['\'', '"'], "`").into()))),
    ("RawUsage", |pair| number(pair.key, pair.value).map(Setting::RawUsage)),
    ("Flags", |pair| set_edit(pair, flag).map(Setting::Flags)),
    ("Preempt", |pair| set_edit(pair, |name| Ok(name.into())).map(Setting::Preempts)),
    ("PreemptMode", preempt_mode),
    ("PreemptExemptTime", |pair| given(pair).map(seconds).transpose().map(Setting::ExemptTime)),
    ("GraceTime", grace_time),
    ("UsageFactor", |pair| optional(pair).map(Setting::UsageFactor)),
    ("UsageThreshold", |pair| optional(pair).map(Setting::UsageThreshold)),
    ("LimitFactor", |pair| optional(pair).map(Setting::LimitFactor)),
];

type ParseForResource = fn(Pair) -> Result<Option<ResourceSetting>, Failure>;

const OF_RESOURCES: &[(&str, ParseForResource)] = &[
    ("Count", |pair| Ok(Some(ResourceSetting::Count(number(pair.key, pair.value)?)))),
    ("Allowed", allowed),
    ("PercentAllowed", allowed),
    ("LastConsumed", |pair| Ok(Some(ResourceSetting::LastConsumed(number(pair.key, pair.value)?)))),
    ("ServerType", |pair| Ok(Some(ResourceSetting::ServerType(text(pair))))),
    ("Flags", |pair| {
        let is_named = given(pair).map(|pair| words::choose(&[("Absolute", ())], pair.value, "flag")).transpose()?;
        Ok(Some(ResourceSetting::Absolute(is_named.is_some() && pair.sign != Some('-'))))
    }),
    // There is no other type.
    ("Type", |pair| words::choose(&[("License", None::<()>)], pair.value, "type").map(|_| None)),
];

fn allowed(pair: Pair) -> Result<Option<ResourceSetting>, Failure> {
    Ok(Some(ResourceSetting::Allowed(number(pair.key, pair.value)?)))
}

/// `None` for one that says what is always so.
pub fn of_resource(word: &str) -> Result<Option<Setting>, Failure> {
    match Pair::of(word).and_then(|pair| Some((words::lookup(OF_RESOURCES.iter().copied(), pair.key)?, pair))) {
        Some((parse, pair)) => Ok(parse(pair)?.map(Setting::Resource)),
        None => parse(word).map(Some),
    }
}

pub fn parse(word: &str) -> Result<Setting, Failure> {
    let limits = || {
        LIMIT_NAMES.iter().flat_map(|(names, limit, resource)| names.iter().map(|name| (*name, (*limit, *resource))))
    };
    let unknown = |key| {
        let known = SETTINGS.iter().map(|(name, _)| *name).chain(limits().map(|(name, _)| name));
        words::unknown(format!("Unknown option: {word}"), key, known)
    };
    let pair = Pair::of(word).ok_or_else(|| unknown(word))?;
    let setting = match (words::lookup(SETTINGS.iter().copied(), pair.key), words::lookup(limits(), pair.key)) {
        (Some(parse), _) => parse(pair)?,
        (None, Some((limit, resource))) => Setting::Limit(limit, limit_values(limit, resource, pair)?),
        (None, None) => return Err(unknown(pair.key)),
    };
    if pair.sign.is_some() && !matches!(setting, Setting::Qos(_) | Setting::Flags(_) | Setting::Preempts(_)) {
        return Err(Failure::other(format!("{} is not a list, so it takes = and neither += nor -=", pair.key)));
    }
    Ok(setting)
}

fn invalid(key: &str, value: &str, expected: impl ToString) -> Failure {
    FailureKind::Other(format!("Invalid value for {key} ({value})")).because(expected.to_string())
}

/// In lower case, and with no quote that would end it early in a dump.
fn text(pair: Pair) -> Name {
    pair.value.to_lowercase().replace(['\'', '"'], "`").into()
}

/// `None` if the value is being cleared.
fn given(pair: Pair) -> Option<Pair> {
    (!matches!(pair.value, "" | "-1")).then_some(pair)
}

pub fn number<T: std::str::FromStr>(key: &str, value: &str) -> Result<T, Failure> {
    value.trim().parse().map_err(|_| invalid(key, value, "give a number that is not negative, or -1 to clear it"))
}

fn optional<T: std::str::FromStr>(pair: Pair) -> Result<Option<T>, Failure> {
    given(pair).map(|pair| number(pair.key, pair.value)).transpose()
}

fn seconds(pair: Pair) -> Result<Seconds, Failure> {
    duration::parse_seconds(pair.value).map_err(|error| invalid(pair.key, pair.value, error))
}

/// A bare number is seconds here, not minutes.
fn grace_time(pair: Pair) -> Result<Setting, Failure> {
    let time = if pair.value.contains(':') { seconds(pair)? } else { optional::<u32>(pair)?.unwrap_or(0).into() };
    Ok(Setting::GraceTime(time))
}

pub fn level(value: &str) -> Result<AdminLevel, Failure> {
    use AdminLevel::*;
    words::choose(
        &[("None", None), ("Operator", Operator), ("Administrator", Admin), ("SuperUser", Admin)],
        value,
        "AdminLevel",
    )
}

fn share(pair: Pair) -> Result<Setting, Failure> {
    let count = if pair.value.eq_ignore_ascii_case("parent") { PARENT_SHARE } else { optional(pair)?.unwrap_or(1) };
    Ok(Setting::Share(if count == PARENT_SHARE { Share::Parent } else { Share::Count(count) }))
}

fn flag(name: &str) -> Result<QosFlag, Failure> {
    words::choose(&QosFlag::ALL.iter().map(|flag| (flag.name(), *flag)).collect::<Vec<_>>(), name, "flag")
}

fn preempt_mode(pair: Pair) -> Result<Setting, Failure> {
    let (mut mode, mut within) = (None, false);
    for word in given(pair).iter().flat_map(|pair| lower_names(pair.value)) {
        match word.as_str() {
            "cluster" | "off" | "gang" => {}
            "within" => within = true,
            "suspend" => mode = Some(PreemptMode::Suspend),
            "requeue" => mode = Some(PreemptMode::Requeue),
            "cancel" => mode = Some(PreemptMode::Cancel),
            _ => return Err(invalid(pair.key, &word, "the choices are: cluster, suspend, requeue, cancel, within")),
        }
    }
    Ok(Setting::PreemptMode { mode, within })
}

/// The sign may be on the pair, as in `QOS+=a`, or on each item, as in `QOS=+a,-b`.
fn set_edit<T>(pair: Pair, item: impl Fn(&str) -> Result<T, Failure>) -> Result<SetEdit<T>, Failure> {
    let (mut plain, mut add, mut remove) = (Vec::new(), Vec::new(), Vec::new());
    for word in given(pair).iter().flat_map(|pair| lower_names(pair.value)) {
        let list = match word.chars().next().filter(|first| matches!(first, '+' | '-')).or(pair.sign) {
            Some('+') => &mut add,
            Some(_) => &mut remove,
            None => &mut plain,
        };
        list.push(item(word.trim_start_matches(['+', '-']))?);
    }
    match (plain.is_empty(), add.is_empty() && remove.is_empty() && pair.sign.is_none()) {
        (_, true) => Ok(SetEdit::Replace(plain)),
        (true, false) => Ok(SetEdit::Adjust { add, remove }),
        (false, false) => {
            Err(invalid(pair.key, pair.value, "either give the whole list, or put + or - before each name"))
        }
    }
}

/// `resource` is set for a key such as `MaxCPUs`, which stands for one resource of a limit.
fn limit_values(limit: Limit, resource: &str, pair: Pair) -> Result<Vec<(Name, Option<u64>)>, Failure> {
    if !resource.is_empty() || !limit.measure().is_by_resource() {
        return Ok(vec![(resource.into(), limit_value(limit, resource, pair)?)]);
    }
    let each = |item: &str| {
        let expected = "give RESOURCE=COUNT, as in cpu=8,mem=4G; a count of -1 lifts the limit";
        let (resource, value) = item.split_once('=').ok_or_else(|| invalid(pair.key, item, expected))?;
        let resource = resource.trim().to_lowercase();
        Ok((resource.as_str().into(), limit_value(limit, &resource, Pair { value: value.trim(), ..pair })?))
    };
    pair.value.split(',').filter(|item| !item.trim().is_empty()).map(each).collect()
}

fn limit_value(limit: Limit, resource: &str, pair: Pair) -> Result<Option<u64>, Failure> {
    let Some(Pair { key, value, .. }) = given(pair).filter(|pair| !duration::is_unlimited(pair.value)) else {
        return Ok(None);
    };
    Ok(Some(match limit.measure() {
        Measure::Wall => seconds(pair)?.unsigned_abs().div_ceil(60),
        _ if resource == "mem" => size::parse_mb(value).map_err(|error| invalid(key, value, error))?,
        _ => number(key, value)?,
    }))
}
